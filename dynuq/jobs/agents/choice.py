"""Which agent `learn` takes if it is not told, and where that agent's run goes."""

import inspect
import re
from contextlib import closing
from pathlib import Path

from dynuq._support.progress import announce
from dynuq.agents import PETS
from dynuq.envs.making import make_env, task_of
from dynuq.jobs.agents.config import read_tables
from dynuq.jobs.agents.job import LearningJob
from dynuq.jobs.agents.record import CHECKPOINT, Record
from dynuq.task import Task
from dynuq.tasks.resolve import overridden

ONLINE_AGENTS = ("pets", "mbpo")

_SHORT_EPISODE = 50  # steps, of which a plan covers a good part
_FEW_STEPS = 2000


def usual_folder(env: str, kind: str) -> Path:
    return Path("runs", re.sub(r"[^\w.]+", "-", f"{env}-{kind}"))


def choose_agent(job: LearningJob, out: Path | None, config: Path | None) -> str:
    """The one whose run is resumed, or else the one that suits the settings and the environment."""
    if job.resume and (
        kind := _resumed([out] if out else [usual_folder(job.env or "", k) for k in ONLINE_AGENTS])
    ):
        return kind
    with closing(make_env(str(job.env), action_repeat=job.action_repeat)) as env:
        task = overridden(task_of(env), job.task)
    kind, reason = (config and _of_settings(config)) or _suited(task, job.steps, bool(job.task))
    announce(f"Learning with {kind.upper()}, since {reason}. --agent chooses another.")
    return kind


def _resumed(folders: list[Path]) -> str | None:
    stored = [path for each in folders for path in (each / CHECKPOINT, *each.glob(f"*-seed*/{CHECKPOINT}"))]
    latest = max(filter(Path.exists, stored), key=lambda path: path.stat().st_mtime, default=None)
    kind = latest and Record.read(latest.parent).recipe.get("agents")
    return kind if kind in ONLINE_AGENTS else None


def _of_settings(config: Path) -> tuple[str, str] | None:
    agent, planner, _ = read_tables(config)
    if planner or "exploration" in agent:
        return "pets", f"'{config}' sets up a planner"
    if own := agent.keys() - inspect.signature(PETS).parameters - {"verbose"}:
        return "mbpo", f"'{config}' sets {min(own)}, which PETS does not have"
    return None


def _suited(task: Task, steps: int, is_users: bool) -> tuple[str, str]:
    if task.action_space and task.action_space.discrete:
        return "pets", "the actions are discrete"
    if task.goal_space:
        return "pets", "the environment has goals, toward which it can plan"
    if is_users and (task.cost or task.planning or task.learning):
        return "pets", "the Task sets up a planner"
    if task.time_limit and task.time_limit <= _SHORT_EPISODE:
        return "pets", "the episodes are short enough to plan through"
    if steps <= _FEW_STEPS:
        return "pets", f"{steps:,} steps are too few to train a critic"
    return "mbpo", "its critic looks far ahead in long episodes"
