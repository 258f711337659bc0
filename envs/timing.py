"""How long an environment's step takes."""

import math
from collections.abc import Iterable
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
_SUBSTEPS = ("frame_skip", "frameskip", "action_repeat", "n_substeps", "substeps")


def time_step_of(env: gym.Env) -> TimeStep | None:
    """The `dt` of the outermost layer that has one. None if none does, or a wrapper makes it unsure."""
    layer: Any = env
    while isinstance(layer, gym.Wrapper) and not hasattr(layer, "dt"):
        if not take_one_step([type(layer).step.__qualname__.split(".")[-2]]):
            return None
        layer = layer.env
    classes = {each.__name__ for each in type(layer).__mro__}
    if "CartPoleEnv" in classes:  # elsewhere, tau is a time constant or a torque
        return as_time_step(layer.tau)
    # A dt that is a plain number beside a count of substeps may be the integrator's. MuJoCo's is computed.
    computed = isinstance(getattr(type(layer), "dt", None), property)
    if layer is layer.unwrapped and not computed and any(getattr(layer, name, 1) != 1 for name in _SUBSTEPS):
        return None
    return as_time_step(getattr(layer, "dt", None))


def take_one_step(wrapper_names: Iterable[str]) -> bool:
    return {*wrapper_names} <= _ONE_STEP


def as_time_step(seconds: Any) -> TimeStep | None:
    return (
        TimeStep.in_seconds(seconds) if isinstance(seconds, Real) and 0 < float(seconds) < math.inf else None
    )
