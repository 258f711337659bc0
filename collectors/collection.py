"""`collect`: spread blocks of episodes over processes, and join them in order."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from importlib import metadata
from typing import Any, Self

import gymnasium as gym
import numpy as np

from dynuq._support.memory import check_fits
from dynuq._support.progress import announce, progress_bar
from dynuq._support.recipes import check_same
from dynuq._support.validation import Count, Natural, NonNegative, checked
from dynuq._support.workers import Processes, Workers, workers
from dynuq._version import __version__
from dynuq.collectors import global_generators
from dynuq.collectors.instances import Instances
from dynuq.collectors.journal import Journal
from dynuq.collectors.rollouts import RolloutPlan, Rollouts, Rows, joined
from dynuq.collectors.spreading import on_workers
from dynuq.errors import InputError, warn_of_data
from dynuq.task import Task
from dynuq.tasks.resolve import ENV_IDS, get_task
from dynuq.tasks.screen import screen
from dynuq.transitions import Transitions

_OPTIONAL_META = {"time_step": "time steps", "policy_checksum": "weights in the policy's file"}
"""With their names in a recipe."""


def collect(
    env: str | gym.Env | Callable[[], gym.Env],
    transitions: int = 100_000,
    *,
    policy: Any = "random",
    noise: float | Sequence[float] | None = None,
    action_repeat: int = 1,
    task: str | Task | None = None,
    seed: int = 0,
    jobs: int = 1,
    scheduler: str | None = None,
    progress: bool = False,
) -> Transitions:
    """Run a policy for exactly so many transitions. The result does not depend on who runs it.

    Args:
        env: "ObjectSlide", "FetchPickAndPlace", a Gymnasium id, an environment, or a function
            that makes one. A dictionary of observations is flattened, and goals are stored apart.
        policy: "random", "expert", the path of a Stable-Baselines3 agent, an object with SB3's
            `predict`, or a function from an observation to an action (or its "module:function").
            A function with a parameter named `rng` is given the episode's NumPy generator.
        noise: Standard deviations of Gaussian action noise; each episode draws one of them.
            By default the experts mix several levels and other policies have none.
        action_repeat: Each action is held for so many steps, which make one transition.
        task: Replaces the Task that is stored with the data.
        jobs: Processes to use. An environment whose instances may act on one system gets only this one.
        scheduler: The address of a Dask scheduler, whose workers replace the local processes.
    """
    starting = Collection.start(env, transitions, policy, noise, task, seed, jobs, scheduler, action_repeat)
    with starting as collection:
        return collection.run(progress)


@dataclass(frozen=True)
class Collection:
    """A running environment, and how much is wanted of it."""

    rollouts: Rollouts
    task: Task
    transitions: int
    workers: Workers

    @classmethod
    @contextmanager
    def start(
        cls,
        env: Any,
        transitions: int,
        policy: Any,
        noise: Any,
        task: str | Task | None,
        seed: int,
        jobs: int,
        scheduler: str | None,
        action_repeat: int = 1,
    ) -> Iterator[Self]:
        """The arguments are `collect`'s."""
        transitions, jobs = checked("transitions", transitions, Count), checked("jobs", jobs, Count)
        levels = None if noise is None else checked("noise", np.ravel(noise).tolist(), list[NonNegative])
        given = None if task is None else get_task(task)
        plan = RolloutPlan(
            env, policy, levels, checked("seed", seed, Natural), transitions, given, action_repeat
        )
        with global_generators.restored(), closing(Rollouts(plan)) as rollouts:
            stored = _stored_task(given, rollouts.task)
            spaces = (stored.observation_space, stored.observation_space, stored.action_space)
            row = sum(space.size * np.dtype(space.dtype).itemsize for space in spaces if space)
            check_fits(2 * row * transitions, f"collecting {transitions:,} transitions", "Collect fewer.")
            if rollouts.native:  # it is done before another process could start
                jobs = 1
            elif (jobs > 1 or scheduler) and (found := rollouts.try_instances()) is not Instances.SEPARATE:
                announce(f"Collecting in this process alone: {found.value}.")
                jobs, scheduler = 1, None
            with workers(jobs, scheduler) as spread:
                yield cls(rollouts, stored, transitions, spread)

    def run(self, progress: bool, journal: Journal | None = None) -> Transitions:
        wanted, meta = self.transitions, self._meta()
        blocks = journal.open(self._recipe(self.task, wanted, meta)) if journal else []
        if blocks:
            self._check_repeats(blocks[0])
        done = sum(len(rows["actions"]) for rows in blocks)
        if here := self.workers == Processes(1):
            source: Iterator[Rows] = map(self.rollouts.run, itertools.count(len(blocks)))
        else:
            source = on_workers(self.workers, self.rollouts, wanted, len(blocks), done)
        with progress_bar(f"collecting {self.task.name}", wanted, progress) as report:
            # The workers' last round is taken whole, so that none is left working.
            while (done < wanted or not here) and (rows := next(source, None)):
                blocks.append(rows)
                done += len(rows["actions"])
                report(min(done, wanted), "")
                if journal:
                    journal.keep_up(blocks)

        arrays = {key: array[:wanted] for key, array in joined(blocks).items()}
        arrays["timeouts"][-1] = not arrays["terminals"][-1]
        data = Transitions(**arrays, task=self.task, meta=meta)
        plan = self.rollouts.plan
        return data if isinstance(plan.env, str) or plan.task else self._as_it_behaved(data)

    def _as_it_behaved(self, data: Transitions) -> Transitions:
        """An environment that the caller made may be wrapped or set up in ways that only its steps show."""
        task = self.task
        if task != self.rollouts.plain_task:
            found = screen(data.sound(), task)
            if {"reward", "terminated"} & {*found.task.overruled}:
                cause = found.disagreements[0].partition("\n")[0]
                warn_of_data(f"{cause}\nThe data gets no built-in Task, so models learn from its rows.")
                task = self.rollouts.plain_task
        ends = data.episode_ends()[:-1]  # the last episode was cut to size
        limits = {*np.diff(ends, prepend=0)[data.timeouts[ends - 1]].tolist()}
        if len(limits) == 1 and task.time_limit:
            task = replace(task, time_limit=limits.pop())
        return data.replace(task=task)

    def check_gave(self, data: Transitions) -> None:
        """Refuse to resume onto a finished dataset that was collected otherwise."""
        stored, now = (data.task, len(data), data.meta), (self.task, self.transitions, self._meta())
        check_same(self._recipe(*stored), self._recipe(*now))
        self._check_repeats(data.arrays())

    def _check_repeats(self, stored: Rows) -> None:
        """An edited policy or environment shows in the first block, if that repeats at all."""
        if not self.rollouts.may_repeat():  # which spares a rig the episodes
            return
        again = self.rollouts.run(0)
        if not _begin_alike(stored, again) and _begin_alike(again, self.rollouts.run(0)):
            raise InputError(
                "the policy or the environment has changed since the collection was started.\n"
                "Restore it, or choose another --out."
            )

    def _recipe(self, task: Task | None, transitions: int, meta: Mapping[str, Any]) -> dict[str, Any]:
        if (
            task and task.name not in ENV_IDS and not self.rollouts.plan.task
        ):  # as the environment declares it
            task = replace(
                task, goal_radius=None, achieved_goal=task.achieved_goal if task.goal_apart else ()
            )
        recipe: dict[str, Any] = {
            "environments or Tasks": task and task.identity(),
            "values of transitions": transitions,
        }
        recipe |= {f"values of {name}": meta.get(name) for name in ("policy", "noise", "seed")}
        if task and self.rollouts.plan.task:
            recipe["fields of the Task"] = task.to_json()
        return recipe | {label: meta[name] for name, label in _OPTIONAL_META.items() if name in meta}

    def _meta(self) -> dict[str, Any]:
        rollouts = self.rollouts
        return {
            "policy": rollouts.policy.name,
            "noise": rollouts.noise,
            "seed": rollouts.plan.seed,
            "versions": _versions(),
            **({"policy_checksum": rollouts.policy.checksum} if rollouts.policy.checksum else {}),
            **(rollouts.time_step.to_json() if rollouts.time_step else {}),
        }


def _begin_alike(first: Rows, second: Rows) -> bool:
    rows = min(len(first["actions"]), len(second["actions"]))
    return all(
        first[name].shape[1:] == second[name].shape[1:]
        and np.allclose(first[name][:rows], second[name][:rows], rtol=1e-5, atol=1e-9)
        for name in ("observations", "actions", "next_observations", "rewards", "terminals")
    )


def _stored_task(given: Task | None, found: Task) -> Task:
    if given is None:
        return found
    assert found.observation_space and found.action_space
    task = given.with_spaces_of(found)
    task.check_sizes(found.observation_space.size, found.action_space.size)
    return task


def _versions() -> dict[str, str]:
    versions = {"dynuq": __version__}
    for package in ("numpy", "gymnasium", "gymnasium-robotics", "mujoco"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
