"""How long an environment's step takes."""

import math
from numbers import Real
from typing import Any

import gymnasium as gym

from dynuq.time_step import TimeStep

# The classes whose `step` is known to take exactly one step of what they wrap. Any other may skip frames.
_ONE_STEP = {
    *("ObservationWrapper", "ActionWrapper", "RewardWrapper", "Wrapper", "TimeLimit", "OrderEnforcing"),
    *("PassiveEnvChecker", "RecordEpisodeStatistics", "RecordVideo", "RenderCollection", "HumanRendering"),
    *("Autoreset", "FrameStackObservation", "TimeAwareObservation", "NormalizeReward"),
    *("Monitor", "Guarded", "Recorder"),
}
_ONE_VEC_STEP = {"RealEnvs", "VecMonitor", "VecNormalize", "VecFrameStack", "VecCheckNan", "VecVideoRecorder"}
_SUBSTEPS = ("frame_skip", "frameskip", "action_repeat", "n_substeps", "substeps")


def time_step_of(env: gym.Env) -> TimeStep | None:
    """The `dt` of the outermost layer that has one. None if none does, or a wrapper makes it unsure."""
    layer: Any = env
    while isinstance(layer, gym.Wrapper) and not hasattr(layer, "dt"):
        if _class_of_step(layer) not in _ONE_STEP:
            return None
        layer = layer.env
    classes = {each.__name__ for each in type(layer).__mro__}
    if "CartPoleEnv" in classes:  # elsewhere, tau is a time constant or a torque
        return _as_time_step(layer.tau)
    # A dt that is a plain number beside a count of substeps may be the integrator's. MuJoCo's is computed.
    computed = isinstance(getattr(type(layer), "dt", None), property)
    if layer is layer.unwrapped and not computed and any(getattr(layer, name, 1) != 1 for name in _SUBSTEPS):
        return None
    return _as_time_step(getattr(layer, "dt", None))


def time_step_of_vec_env(envs: Any) -> TimeStep | None:
    """Of a Stable-Baselines3 `VecEnv`."""
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnvWrapper

    while isinstance(envs, VecEnvWrapper) and type(envs).__name__ in _ONE_VEC_STEP:
        envs = envs.venv
    if isinstance(envs, DummyVecEnv):
        return time_step_of(envs.envs[0])
    if not isinstance(envs, SubprocVecEnv) or not (spec := envs.get_attr("spec", 0)[0]):
        return None
    plain = {wrapper.name for wrapper in spec.additional_wrappers} <= _ONE_STEP
    return _as_time_step(envs.get_attr("dt", 0)[0]) if plain and envs.has_attr("dt") else None


def _class_of_step(wrapper: gym.Wrapper) -> str:
    return next(each.__name__ for each in type(wrapper).__mro__ if "step" in vars(each))


def _as_time_step(seconds: Any) -> TimeStep | None:
    return (
        TimeStep.in_seconds(seconds) if isinstance(seconds, Real) and 0 < float(seconds) < math.inf else None
    )
