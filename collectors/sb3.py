"""A saved Stable-Baselines3 agent as a policy."""

import pickle
import zipfile
from pathlib import Path

from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.save_util import load_from_zip_file

from dynuq._support.files import reading
from dynuq.errors import InputError
from dynuq.migrations.agents import former_modules

_DAMAGE = (zipfile.BadZipFile, pickle.UnpicklingError, ValueError, KeyError, TypeError, RuntimeError)


def load_agent(path: Path) -> BasePolicy:
    """The agent's policy network. The file holds pickles, so it must come from someone you trust.

    The file does not name its algorithm, and HER's cannot be loaded without an environment. The
    policy alone needs neither.
    """
    with reading(path, "Stable-Baselines3 agent", _DAMAGE), former_modules():
        settings, weights, _ = load_from_zip_file(path, device="cpu")
        if settings is None:
            raise ValueError("it holds no agent")
        if "policy" not in weights:
            raise InputError(
                "this agent has no policy network.\nIn Python, pass it loaded: policy=PETS.load(path)."
            )
        # Only an on-policy agent's file shows this: an off-policy one keeps such observations anyway.
        if "buffer_size" not in settings and settings.get("_last_original_obs") is not None:
            raise InputError(
                f"'{path}' was trained under VecNormalize, whose statistics are not in the file.\n"
                "In Python, load it with that VecNormalize, and pass the agent."
            )
        options = dict(settings["policy_kwargs"])
        if settings.get("use_sde"):
            options["use_sde"] = True
        policy = settings["policy_class"](
            settings["observation_space"], settings["action_space"], lambda progress: 0.0, **options
        )
        policy.load_state_dict(weights["policy"])
        return policy
