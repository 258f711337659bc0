"""What `learn` and `offline` know of a run beside its agent, and the files that they write."""

import csv
import io
import pickle
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from stable_baselines3.common.save_util import load_from_zip_file

from dynuq._support.files import reading, replacing, write_text
from dynuq._support.recipes import check_same
from dynuq.migrations.agents import former_modules
from dynuq.migrations.runs import record_from_attributes
from dynuq.report.records import to_csv
from dynuq.report.returns import Curve, LearningCurves, learning_figure

CHECKPOINT, MODEL, FIGURE, RESULT = "agent.zip", "model.safetensors", "learning_curve.png", "result.json"
_EPISODES, _EVALUATIONS = "learning_curve.csv", "evaluations.csv"
WRITES = (CHECKPOINT, _EPISODES, _EVALUATIONS, FIGURE, MODEL, RESULT)
"""In the order of writing, so that a folder with a result has all the rest."""
OF_A_FINISHED_RUN = (RESULT, MODEL, FIGURE)

_ENTRY = "job.pkl"


@dataclass
class Record:
    """It is an entry of the agent's zip file, so that the two are always of the same step.

    Attributes:
        curve: The return of each training episode.
        best_policy: The best one that was evaluated: its "return", "real_steps" and "state".
        latest_policy: The state to resume from, if the stored agent acts by its best policy.
    """

    recipe: dict[str, Any] = field(default_factory=dict)
    steps: int = 0
    curve: list[dict[str, Any]] = field(default_factory=list)
    evaluations: list[dict[str, Any]] = field(default_factory=list)
    best_policy: dict[str, Any] | None = None
    latest_policy: Any = None

    @classmethod
    def read(cls, folder: Path) -> Self:
        path, damage = folder / CHECKPOINT, (ValueError, zipfile.BadZipFile, pickle.UnpicklingError)
        with reading(path, "dynuq agent", damage), zipfile.ZipFile(path) as archive, former_modules():
            if _ENTRY in archive.namelist():
                return cls(**pickle.loads(archive.read(_ENTRY)))
            return cls(**record_from_attributes(load_from_zip_file(path, device="cpu")[0] or {}))

    def save(self, folder: Path, agent: Any) -> None:
        """Write the checkpoint, and then the curves."""
        self.steps = agent.num_timesteps
        content = io.BytesIO()
        agent.save(content)
        with zipfile.ZipFile(content, "a") as archive:
            archive.writestr(_ENTRY, pickle.dumps(vars(self)))
        with replacing(folder / CHECKPOINT) as temporary:
            temporary.write_bytes(content.getvalue())
        for name, records in ((_EPISODES, self.curve), (_EVALUATIONS, self.evaluations)):
            if records:
                write_text(folder / name, to_csv(records))

    def add_to_recipe(self, entries: Mapping[str, Any]) -> None:
        """Refuse them if the run was started with others."""
        check_same({name: self.recipe[name] for name in entries if name in self.recipe}, entries)
        self.recipe |= entries

    def consider_policy(self, agent: Any, mean_return: float) -> None:
        """Remember the agent's present policy if it is as good as any before."""
        if agent.dynamics and (self.best_policy is None or mean_return >= self.best_policy["return"]):
            state = agent.policy_state()
            self.best_policy = {"return": mean_return, "real_steps": agent.real_steps, "state": state}

    def earlier_best(self, agent: Any) -> dict[str, Any] | None:
        """The best policy, unless that is the present one."""
        best = self.best_policy
        return best if best and best["real_steps"] < agent.real_steps else None

    def act_by_best(self, agent: Any) -> int:
        """The real steps from which that policy had learned. The latest is set aside, for a later resume."""
        self.latest_policy = agent.policy_state()
        best = self.earlier_best(agent)
        if best is None:
            return agent.real_steps
        agent.set_policy_state(best["state"])
        return best["real_steps"]

    def act_by_latest(self, agent: Any) -> None:
        if self.latest_policy:
            agent.set_policy_state(self.latest_policy)
            self.latest_policy = None


def read_curves(folder: Path) -> LearningCurves:
    return LearningCurves(*(_read_curve(folder / name) for name in (_EPISODES, _EVALUATIONS)))


def save_figure(folder: Path, title: str, agents: dict[str, list[LearningCurves]]) -> None:
    with replacing(folder / FIGURE) as temporary:
        learning_figure(title, agents).savefig(temporary, format="png", dpi=130)


def _read_curve(path: Path) -> Curve:
    rows = csv.DictReader(path.read_text("utf-8").splitlines() if path.exists() else ())
    return [{name: float(cell) if cell else None for name, cell in row.items()} for row in rows]
