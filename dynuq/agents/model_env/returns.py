"""A policy's return as a model predicts it, and whether to believe that."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dynuq._support.arrays import as_array
from dynuq._support.validation import Count, checked
from dynuq.agents.model_env.batch import ModelEnvBatch
from dynuq.collectors.policies import normaliser_of
from dynuq.errors import InputError, warn_of_data
from dynuq.evaluation.data_checks.familiarity import Familiarity
from dynuq.models.base import Model
from dynuq.task import Task
from dynuq.tasks.observations import unpack
from dynuq.transitions import Transitions

_MOST_OUTSIDE = 0.2
_MOST_ENDING_OUTSIDE = 0.5  # a fall takes few steps, and decides the whole return
_MOST_SPREAD = 0.25  # of the return's size
_MOST_CHECKED = 2000  # steps


@dataclass(frozen=True)
class ReturnEstimate:
    """The undiscounted return of an episode.

    Attributes:
        mean: Over all simulated episodes.
        members: Each member's mean, over episodes that it alone simulated.
        spread: The standard deviation of those. It is 0 for a single network.
        outside: The share of the simulated steps that lie outside the data. A step does if it is farther
            from every row than 99% of the rows are from the other episodes' rows.
        doubts: A sentence on each reason not to believe `mean`.
    """

    mean: float
    members: tuple[float, ...]
    spread: float
    outside: float
    doubts: tuple[str, ...]

    @property
    def trusted(self) -> bool:
        return not self.doubts

    def __str__(self) -> str:
        text = f"return in the model {self.mean:.1f} ± {self.spread:.1f} between members"
        text += f", {self.outside:.0%} of the steps outside the data"
        return text if self.trusted else f"{text}, not trusted"


def estimate_return(
    model: Model,
    policy: Any,
    data: Transitions,
    *,
    episodes: int = 32,
    task: str | Task | None = None,
    max_episode_steps: int | None = None,
    seed: int = 0,
) -> ReturnEstimate:
    """Run a policy in the model, from the data's first states. It warns if the result cannot be trusted.

    Args:
        policy: An object with SB3's `predict`, or a function from a batch of observations to their actions.
        data: What the model was trained on.
        episodes: For each member.
        max_episode_steps: In place of the Task's time limit, or of the data's longest episode.
    """
    if not (callable(policy) or hasattr(policy, "predict")):
        raise InputError("policy must be a function, or have a predict method.")
    episodes = checked("episodes", episodes, Count)
    data = model.sound_rows(data)
    count, rng = episodes * model.members, np.random.default_rng(seed)
    options: dict[str, Any] = {"task": task, "max_episode_steps": max_episode_steps}
    simulated = ModelEnvBatch(model, data, count, members="episode", uncertainty=False, **options)
    simulated.seed_noise(rng)
    simulated.restart(np.arange(count), rng, members=np.arange(count) // episodes)
    run, familiarity = _run(simulated, policy, count), Familiarity(data)

    members = run.returns.reshape(model.members, episodes).mean(1)
    some_steps = run.steps[rng.permutation(len(run.steps))[:_MOST_CHECKED]]
    outside, spread = float(familiarity.is_outside(some_steps).mean()), float(members.std())
    ending_outside = familiarity.is_outside(run.endings).sum() / count
    doubts = []
    if outside > _MOST_OUTSIDE:
        doubts.append(f"{outside:.0%} of the policy's steps lie outside the data")
    if ending_outside > _MOST_ENDING_OUTSIDE:
        doubts.append(f"{ending_outside:.0%} of the episodes terminate outside the data")
    if spread > _MOST_SPREAD * run.sizes.mean():
        doubts.append(f"the members give returns from {members.min():.1f} to {members.max():.1f}")
    if run.blown_up:
        doubts.append(f"the model blew up in {run.blown_up} of {count} episodes")
    result = ReturnEstimate(
        float(run.returns.mean()), tuple(members.tolist()), spread, outside, tuple(doubts)
    )
    if result.doubts:
        warn_of_data(
            f"the model's return of {result.mean:.1f} cannot be trusted: {', and '.join(result.doubts)}.\n"
            "Measure the policy in the real environment, or add data that it has collected."
        )
    return result


class _Run(NamedTuple):
    """Of simulated episodes.

    Attributes:
        sizes: Each one's sum of its rewards' sizes.
        steps: All observations with their actions. `endings` are those that terminated an episode.
    """

    returns: np.ndarray
    sizes: np.ndarray
    blown_up: int
    steps: np.ndarray
    endings: np.ndarray


def _run(simulated: ModelEnvBatch, policy: Any, count: int) -> _Run:
    returns, sizes = np.zeros((2, count))
    running, state, blown_up = np.ones(count, bool), None, 0
    steps, endings = list[np.ndarray](), list[np.ndarray]()
    normaliser = normaliser_of(policy)
    while running.any():
        observation = simulated.observe()
        visited = unpack(observation, simulated.task)[0].copy()  # the policy may change what it is given
        if hasattr(policy, "predict"):
            seen = normaliser.normalize_obs(observation) if normaliser else observation
            actions, state = policy.predict(seen, state, np.full(count, not steps), deterministic=True)
        else:
            actions = policy(observation)
        actions = as_array(actions)
        step = simulated.step(actions)
        steps.append(np.hstack([visited, actions.reshape(count, simulated.action_size)])[running])
        endings.append(steps[-1][step.terminated[running]])
        returns, sizes = returns + running * step.reward, sizes + running * np.abs(step.reward)
        blown_up += int((running & step.info["blown_up"]).sum())
        running &= ~(step.terminated | step.truncated)
    return _Run(returns, sizes, blown_up, np.concatenate(steps), np.concatenate(endings))
