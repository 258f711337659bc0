"""What `learn` records of an agent, and the files that it writes."""

import csv
from collections.abc import Callable
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from dynuq._support.files import replacing, write_text
from dynuq._support.ownership import clear_outputs, remove_signed
from dynuq._support.progress import Report
from dynuq.agents.online.real_envs import restart
from dynuq.jobs.agents import best_policy
from dynuq.report.records import to_csv, to_json
from dynuq.report.returns import Curve, LearningCurves, learning_figure

CHECKPOINT, FIGURE = "agent.zip", "learning_curve.png"
_EPISODES, _EVALUATIONS = "learning_curve.csv", "evaluations.csv"
_MODEL, _RESULT = "model.safetensors", "result.json"
WRITES = (CHECKPOINT, _EPISODES, _EVALUATIONS, _MODEL, FIGURE, _RESULT)
"""In the order of writing, so that a folder with a result has all the rest."""
_SAVE_EVERY = 200  # steps


class LearningLog(BaseCallback):
    """Evaluates, shows progress and saves. The curves are kept on the agent, so one file holds everything.

    Args:
        borrows_env: `evaluate` runs in the agent's own environment, so it waits for an episode's end.
    """

    def __init__(
        self, out: Path, report: Report, evaluate: Callable[[], dict[str, Any]], every: int, borrows_env: bool
    ) -> None:
        super().__init__()
        self._out, self._report, self._evaluate, self._every = out, report, evaluate, every
        self._borrows_env = borrows_env

    def _init_callback(self) -> None:
        self._agent: Any = self.model
        for name in ("curve", "evaluations"):
            vars(self._agent).setdefault(name, [])
        self._saved_at = self._checked_at = self._agent.num_timesteps

    def _on_step(self) -> bool:
        for info in self.locals["infos"]:
            if episode := info.get("episode"):
                success = float(info["is_success"]) if "is_success" in info else None
                real_steps = self._agent.recipe["dataset_rows"] + self.num_timesteps
                self._agent.curve.append(
                    {"real_steps": real_steps, "return": episode["r"], "success": success}
                )
        self._report(self.num_timesteps, self._note())
        return True

    def _on_rollout_start(self) -> None:
        """Here, unlike in `_on_step`, the agent has learned from every step that it has counted."""
        steps = self._agent.num_timesteps
        due = self._every and steps // self._every > self._checked_at // self._every
        if due and (self._agent.env.starting.all() or not self._borrows_env):
            self._add_evaluation(measured := self._evaluate())
            best_policy.consider(self._agent, measured["mean_return"])
            self._checked_at = steps
            if self._borrows_env:
                restart(self._agent)
        if steps >= self._saved_at + _SAVE_EVERY:
            self.save()

    def choose_policy(self) -> int:
        """Make the agent act by its best policy, and give the real steps from which that had learned."""
        if best_policy.has_earlier_candidate(self._agent):
            best_policy.consider(self._agent, self._evaluate()["mean_return"])
        return best_policy.act_by_best(self._agent)

    def save(self) -> None:
        self._saved_at = self._agent.num_timesteps
        self._agent.save(self._out / CHECKPOINT)
        for name, records in ((_EPISODES, self._agent.curve), (_EVALUATIONS, self._agent.evaluations)):
            if records:
                write_text(self._out / name, to_csv(records))

    def finish(self, measured: dict[str, Any], title: str) -> None:
        """The final measurement is the curve's last point."""
        self._add_evaluation(measured)
        self.save()
        if self._agent.dynamics:
            self._agent.dynamics.save(self._out / _MODEL, overwrite=True)
        save_figure(self._out, title, {type(self._agent).__name__: [read_curves(self._out)]})
        write_text(self._out / _RESULT, to_json(measured))

    def _add_evaluation(self, measured: dict[str, Any]) -> None:
        record = {"real_steps": self._agent.real_steps, "episodes": measured["episodes"]}
        record |= {"return": measured["mean_return"], "success": measured["success_rate"]}
        earlier = [each for each in self._agent.evaluations if each["real_steps"] < record["real_steps"]]
        self._agent.evaluations = [*earlier, record]
        for name, value in (("mean_reward", record["return"]), ("success_rate", record["success"])):
            if value is not None:  # under the names that SB3's EvalCallback gives them
                self.logger.record(f"eval/{name}", value)
        self.logger.dump(self._agent.num_timesteps)

    def _note(self) -> str:
        note = f"last return {self._agent.curve[-1]['return']:.1f}" if self._agent.curve else ""
        for last in self._agent.evaluations[-1:]:
            result = (
                f"return {last['return']:.1f}"
                if last["success"] is None
                else f"success {last['success']:.0%}"
            )
            note += f", evaluated at {last['real_steps']:,}: {result}"
        return note.lstrip(", ")


def make_room(folder: Path, resuming: bool) -> None:
    """Remove what would not belong to the agent that is about to be saved there."""
    remove_signed(folder, [_RESULT, _MODEL])
    if resuming:
        remove_signed(folder, [FIGURE])
    else:
        clear_outputs(folder)


def read_curves(folder: Path) -> LearningCurves:
    return LearningCurves(*(_read_curve(folder / name) for name in (_EPISODES, _EVALUATIONS)))


def save_figure(folder: Path, title: str, agents: dict[str, list[LearningCurves]]) -> None:
    with replacing(folder / FIGURE) as temporary:
        learning_figure(title, agents).savefig(temporary, format="png", dpi=130)


def _read_curve(path: Path) -> Curve:
    rows = csv.DictReader(path.read_text("utf-8").splitlines() if path.exists() else ())
    return [{name: float(cell) if cell else None for name, cell in row.items()} for row in rows]
