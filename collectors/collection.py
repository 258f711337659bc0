"""`collect`: spread blocks of episodes over processes, and join them in order."""

import io
import itertools
import math
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, redirect_stderr, suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib import metadata
from numbers import Integral
from typing import Any, Self

import gymnasium as gym
import numpy as np

from dynuq._claims import check_same
from dynuq._memory import check_fits
from dynuq._progress import progress_bar
from dynuq._version import __version__
from dynuq.collectors import global_generators
from dynuq.collectors.journal import Journal
from dynuq.collectors.rollouts import Recipe, Rollouts, Rows
from dynuq.envs.tasks import get_task
from dynuq.errors import InputError
from dynuq.task import Task
from dynuq.transitions import Transitions

_ROWS_A_JOB = 500  # few enough that processes finish together, and enough to outweigh the messages


def collect(
    env: str | gym.Env | Callable[[], gym.Env],
    transitions: int = 100_000,
    *,
    policy: Any = "random",
    noise: float | Sequence[float] | None = None,
    task: str | Task | None = None,
    seed: int = 0,
    jobs: int = 1,
    progress: bool = False,
) -> Transitions:
    """Run a policy for exactly so many transitions. The result does not depend on `jobs`.

    Args:
        env: "ObjectSlide", "FetchPickAndPlace", a Gymnasium id, an environment, or a function
            that makes one. Observations are flat or a goal dictionary.
        policy: "random", "expert", the path of a Stable-Baselines3 agent, an object with SB3's
            `predict`, or a function from an observation to an action (or its "module:function").
            A function with a parameter named `rng` is given the episode's NumPy generator.
        noise: Standard deviations of Gaussian action noise; each episode draws one of them.
            By default the experts mix several levels and other policies have none.
        task: Replaces the Task that is stored with the data.
        jobs: Processes to use.
    """
    with Collection.start(env, transitions, policy, noise, task, seed, jobs) as collection:
        return collection.run(progress)


@dataclass(frozen=True)
class Collection:
    """A running environment, and how much is wanted of it."""

    rollouts: Rollouts
    task: Task
    transitions: int
    jobs: int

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
    ) -> Iterator[Self]:
        """The arguments are `collect`'s."""
        for name, value, least in (("transitions", transitions, 1), ("jobs", jobs, 1), ("seed", seed, 0)):
            if not isinstance(value, Integral) or value < least:
                raise InputError(f"{name} must be a whole number, at least {least}; got {value!r}.")
        levels = None if noise is None else np.ravel(noise).tolist()
        if levels and not all(0 <= level < math.inf for level in levels):
            raise InputError(f"noise levels are standard deviations, so at least 0; got {noise}.")

        given = None if task is None else get_task(task)
        recipe = Recipe(env, policy, levels, int(seed), longest_episode=transitions, task=given)
        with global_generators.restored(), closing(Rollouts(recipe)) as rollouts:
            stored = _stored_task(given, rollouts.task)
            spaces = (stored.observation_space, stored.observation_space, stored.action_space)
            row = sum(space.size * np.dtype(space.dtype).itemsize for space in spaces if space)
            check_fits(2 * row * transitions, f"collecting {transitions:,} transitions", "Collect fewer.")
            # A native vector environment is done before another process could start.
            yield cls(rollouts, stored, transitions, 1 if rollouts.native else jobs)

    def run(self, progress: bool, journal: Journal | None = None) -> Transitions:
        wanted, meta = self.transitions, self._meta()
        blocks = journal.open(_recipe(self.task, wanted, meta)) if journal else []
        done = sum(len(rows["actions"]) for rows in blocks)
        if self.jobs == 1:
            source: Iterator[Rows] = map(self.rollouts.run, itertools.count(len(blocks)))
        else:
            source = _in_processes(self.rollouts, wanted, self.jobs, len(blocks), done)
        with progress_bar(f"collecting {self.task.name}", wanted, progress) as report:
            # The processes' last round is taken whole, so that none is left working.
            while (done < wanted or self.jobs > 1) and (rows := next(source, None)):
                blocks.append(rows)
                done += len(rows["actions"])
                report(min(done, wanted), "")
                if journal:
                    journal.keep_up(blocks)

        arrays = {key: np.concatenate([rows[key] for rows in blocks])[:wanted] for key in blocks[0]}
        arrays["timeouts"][-1] = not arrays["terminals"][-1]
        return Transitions(**arrays, task=self.task, meta=meta)

    def check_gave(self, data: Transitions) -> None:
        """Refuse to resume onto a finished dataset that was collected otherwise."""
        check_same(
            _recipe(data.task, len(data), data.meta), _recipe(self.task, self.transitions, self._meta())
        )

    def _meta(self) -> dict[str, Any]:
        rollouts = self.rollouts
        return {
            "policy": rollouts.policy.name,
            "noise": rollouts.noise,
            "seed": rollouts.recipe.seed,
            "versions": _versions(),
        }


def _recipe(task: Task | None, transitions: int, meta: Mapping[str, Any]) -> dict[str, Any]:
    settings = {"transitions": transitions} | {name: meta.get(name) for name in ("policy", "noise", "seed")}
    return {"environments or Tasks": task and task.to_json()} | {
        f"values of {k}": v for k, v in settings.items()
    }


def _stored_task(given: Task | None, found: Task) -> Task:
    if given is None:
        return found
    assert found.observation_space and found.action_space
    task = given.with_spaces_of(found)
    task.check_sizes(found.observation_space.size, found.action_space.size)
    return task


def _in_processes(rollouts: Rollouts, transitions: int, jobs: int, blocks: int, done: int) -> Iterator[Rows]:
    """The blocks after the first `blocks`, of `done` rows, until there are enough.

    They run in rounds, since episodes vary in length.
    """
    from joblib import Parallel, delayed

    recipe, token = rollouts.recipe, uuid.uuid4().hex
    if isinstance(recipe.env, str) and rollouts.spec:
        # An id that the caller registered is unknown to a fresh process, but its spec can travel.
        recipe = replace(recipe, env=partial(gym.make, rollouts.spec))
    with Parallel(jobs, return_as="generator", batch_size=1, max_nbytes=None) as parallel:
        while done < transitions:
            block_rows = done / blocks if blocks else rollouts.longest_block
            wanted = range(blocks, blocks + math.ceil((transitions - done) / block_rows))
            size = math.ceil(min(_ROWS_A_JOB / block_rows, len(wanted) / jobs))
            shares = (wanted[start : start + size] for start in range(0, len(wanted), size))
            for share in parallel(delayed(_run_in_worker)(token, recipe, share) for share in shares):
                blocks += len(share)
                done += sum(len(rows["actions"]) for rows in share)
                yield from share


_worker_rollouts: dict[str, Rollouts] = {}


def _run_in_worker(token: str, recipe: Recipe, blocks: range) -> list[Rows]:
    """Making an environment can cost as much as many episodes, so a process keeps its last one."""
    if token not in _worker_rollouts:
        while _worker_rollouts:
            _worker_rollouts.popitem()[1].close()
        with redirect_stderr(io.StringIO()):  # the parent has shown whatever this prints
            _worker_rollouts[token] = Rollouts(recipe)
    return [_worker_rollouts[token].run(block) for block in blocks]


def _versions() -> dict[str, str]:
    versions = {"dynuq": __version__}
    for package in ("numpy", "gymnasium", "gymnasium-robotics", "mujoco"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
