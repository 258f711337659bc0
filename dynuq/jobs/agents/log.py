"""The callback of `learn` and `offline`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from dynuq._support.claims import SaveTimer
from dynuq._support.progress import ShowProgress
from dynuq.agents.online.real_envs import restart
from dynuq.jobs.agents.job import Setup
from dynuq.jobs.agents.record import Record


class LearningLog(BaseCallback):
    """Records episodes, evaluates, shows progress, and saves now and then."""

    def __init__(
        self,
        out: Path,
        setup: Setup,
        record: Record,
        report: ShowProgress,
        evaluate: Callable[[], dict[str, Any]],
    ) -> None:
        super().__init__()
        self._out, self._setup, self._record = out, setup, record
        self._report, self._evaluate = report, evaluate
        self._agent = setup.agent
        self._timer = SaveTimer()
        self._evaluated_at = setup.agent.num_timesteps
        self._given_rows = setup.agent.real_steps - setup.agent.num_timesteps

    def _on_training_start(self) -> None:
        if self._agent.dynamics:  # MOPO's, which may have taken long to fit
            self._save()

    def _on_step(self) -> bool:
        for info in self.locals.get("infos", ()):
            if episode := info.get("episode"):
                success = float(info["is_success"]) if "is_success" in info else None
                real_steps = self._given_rows + self.num_timesteps
                self._record.curve.append(
                    {"real_steps": real_steps, "return": episode["r"], "success": success}
                )
        self._report(self.num_timesteps, self._note())
        return True

    def _on_rollout_start(self) -> None:
        """Here, unlike in `_on_step`, the agent has learned from every step that it has counted."""
        steps, every, borrows_env = self._agent.num_timesteps, self._setup.eval_every, self._setup.borrows_env
        due = every and steps // every > self._evaluated_at // every
        if due and (self._agent.env.starting.all() or not borrows_env):
            measured = self._evaluate()
            self.add_evaluation(measured)
            self._record.consider_policy(self._agent, measured["mean_return"])
            self._evaluated_at = steps
            if borrows_env:
                restart(self._agent)
        if self._timer.due and steps:
            self._save()

    def _save(self) -> None:
        with self._timer.saving():
            self._record.save(self._out, self._agent)

    _on_training_end = _save

    def add_evaluation(self, measured: dict[str, Any]) -> None:
        """It replaces those of the same step and of later ones."""
        real_steps = self._agent.real_steps
        point = {"real_steps": real_steps, "episodes": measured["episodes"]}
        point |= {"return": measured["mean_return"], "success": measured["success_rate"]}
        earlier = [each for each in self._record.evaluations if each["real_steps"] < real_steps]
        self._record.evaluations = [*earlier, point]
        for name, value in (("mean_reward", point["return"]), ("success_rate", point["success"])):
            if value is not None:  # under the names that SB3's EvalCallback gives them
                self.logger.record(f"eval/{name}", value)
        self.logger.dump(self._agent.num_timesteps)

    def _note(self) -> str:
        notes = []
        if self._record.curve:
            notes.append(f"last return {self._record.curve[-1]['return']:.1f}")
        if self._record.evaluations:
            last = self._record.evaluations[-1]
            score = (
                f"return {last['return']:.1f}"
                if last["success"] is None
                else f"success {last['success']:.0%}"
            )
            notes.append(f"evaluated at {last['real_steps']:,}: {score}")
        return ", ".join(notes)
