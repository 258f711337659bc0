"""Train PETS or MBPO in the real environment, into a folder that it can resume from."""

from contextlib import closing
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.save_util import load_from_zip_file

from dynuq import formats
from dynuq._support.claims import claim_folder
from dynuq._support.files import reading, replacing, write_text
from dynuq._support.progress import Report, progress_bar
from dynuq.agents import MBPO, PETS
from dynuq.envs.making import make_env, task_of
from dynuq.errors import InputError, unknown
from dynuq.experiments.control import check_measurable, measure_policy
from dynuq.report.records import to_csv, to_json
from dynuq.report.returns import return_figure
from dynuq.training.hardware import choose_device

_AGENTS: dict[str, Any] = {"pets": PETS, "mbpo": MBPO}
_CHECKPOINT = "agent.zip"
_WRITES = (_CHECKPOINT, "model.safetensors", "result.json", "learning_curve.csv", "learning_curve.png")
_SAVE_EVERY = 200  # steps


class _Keeper(BaseCallback):
    """Extends the curve, shows progress and saves. The curve is kept on the agent, so one file holds both."""

    def __init__(self, out: Path, report: Report) -> None:
        super().__init__()
        self._out, self._report, self._saved_at = out, report, 0

    def _on_step(self) -> bool:
        agent: Any = self.model
        (info,) = self.locals["infos"]
        if episode := info.get("episode"):
            success = float(info["is_success"]) if "is_success" in info else None
            real_steps = agent.recipe["dataset_rows"] + self.num_timesteps
            agent.curve.append({"real_steps": real_steps, "return": episode["r"], "success": success})
        self._report(
            self.num_timesteps, f"last return {agent.curve[-1]['return']:.1f}" if agent.curve else ""
        )
        return True

    def _on_rollout_start(self) -> None:
        """Here, unlike in `_on_step`, the agent has stored every step that it has counted."""
        if self.num_timesteps >= self._saved_at + _SAVE_EVERY:
            self._saved_at = self.num_timesteps
            _save(self.model, self._out)


def learn(
    env_name: str,
    kind: str,
    steps: int,
    out: Path,
    *,
    data: Path | None = None,
    task: str | None = None,
    episodes: int = 10,
    seed: int = 0,
    device: str = "auto",
    resume: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Act until `steps` in all, not counting `data`, and then measure the agent on fresh episodes."""
    if kind not in _AGENTS:
        raise unknown("agent", kind, _AGENTS)
    resuming = resume and (out / _CHECKPOINT).exists()
    start = formats.read(data) if data else None
    where = choose_device(device)

    with (
        claim_folder(out, overwrite or resuming, _CHECKPOINT, _WRITES),
        closing(make_env(env_name)) as env,
        closing(make_env(env_name)) as test_env,
    ):
        check_measurable(env, episodes, seed)
        real = task_of(env)
        recipe = {"env": real.name, "agent": kind, "seed": seed, "task": task}
        recipe |= {"dataset_rows": len(start or ()), "data": start and start.fingerprint()}
        if resuming:
            agent = _resume(out, recipe, env, task, where)
        else:
            if kind == "mbpo" and real.action_space and real.action_space.discrete:
                raise InputError(
                    f"MBPO needs continuous actions, and {real.name}'s are discrete. Use --agent pets."
                )
            policy = [] if kind == "pets" else ["MultiInputPolicy" if real.goal_space else "MlpPolicy"]
            agent = _AGENTS[kind](*policy, env, task=task, data=start, seed=seed, device=where)
            agent.recipe, agent.curve = recipe, []
        if steps < 1 or steps + len(start or ()) <= agent.learning_starts:
            raise InputError(
                f"--steps must be more than {agent.learning_starts}, the random steps that come first."
            )

        with progress_bar("step", steps, True) as report:
            agent.learn(max(steps - agent.num_timesteps, 0), _Keeper(out, report), reset_num_timesteps=False)
        _save(agent, out)
        measured = measure_policy(test_env, agent, episodes, seed, progress=True) | {
            "real_steps": agent.real_steps
        }

        write_text(out / "result.json", to_json(measured))
        if agent.dynamics:
            agent.dynamics.save(out / "model.safetensors", overwrite=True)
        with replacing(out / "learning_curve.png") as temporary:
            return_figure(real.name, {kind.upper(): [agent.curve]}).savefig(temporary, format="png", dpi=130)
    return measured


def _resume(out: Path, recipe: dict[str, Any], env: Any, task: str | None, device: Any) -> Any:
    with reading(out / _CHECKPOINT, "dynuq agent", (ValueError,)):
        stored, _, _ = load_from_zip_file(out / _CHECKPOINT, device="cpu")
    for name, value in (stored or {}).get("recipe", {"agent": None}).items():
        if recipe[name] != value:
            raise InputError(
                f"'{out}' was started with another {name.replace('_rows', '')} ({value}).\n"
                "Resume with the same options, or choose another --out."
            )
    agent = _AGENTS[recipe["agent"]].load(out / _CHECKPOINT, env, device=device, task=task)
    # Loading reseeds, which would replay the first episodes.
    agent.set_random_seed((recipe["seed"] * 1_000_003 + agent.num_timesteps) % 2**31)
    return agent


def _save(agent: Any, out: Path) -> None:
    agent.save(out / _CHECKPOINT)
    if agent.curve:
        write_text(out / "learning_curve.csv", to_csv(agent.curve))
