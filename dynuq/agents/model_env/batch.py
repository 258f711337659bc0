"""A batch of episodes inside a model: all that the three model environments share."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from dynuq._support.arrays import as_array
from dynuq._support.validation import Count, checked
from dynuq.agents.model_env.goal_changes import GoalChanges
from dynuq.envs.spaces import observation_space_of, to_gym
from dynuq.errors import InputError, unknown
from dynuq.models.base import Model
from dynuq.models.components.matching import check_actions
from dynuq.models.components.past import Past
from dynuq.models.simulation.noise import Noise
from dynuq.models.simulator import Simulator, placed
from dynuq.task import Task
from dynuq.tasks import observations
from dynuq.tasks.of_simulation import simulated_task
from dynuq.tasks.resolve import overridden
from dynuq.transitions import Transitions


class StepArrays(NamedTuple):
    """[B] each, as is every value of `info`."""

    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    info: dict[str, np.ndarray]


class ModelEnvBatch:
    """The keyword arguments are those of every model environment.

    Args:
        starts: Transitions to draw first states and goals from.
        task: Gives reward and termination, in place of the model's own Task.
        members: A row's member is drawn for each "step" or each "episode". With "mean" it follows
            the ensemble's mean, without noise.
        penalty: Each reward is lowered by `penalty` × `info["uncertainty"]`, as in MOPO.
        max_disagreement: Episodes are truncated where `info["disagreement"]` exceeds this.
        uncertainty: False leaves those two values out of `info`. Only one member then computes each step,
            so that a recalibrated model's first steps are wider than it predicts.
        start_anywhere: Start from any row of `starts`, not only from the first of an episode.
        max_episode_steps: In place of the real environment's time limit.
    """

    def __init__(
        self,
        model: Model,
        starts: Transitions,
        count: int,
        *,
        task: str | Task | None = None,
        members: str = "step",
        penalty: float = 0.0,
        max_disagreement: float | None = None,
        uncertainty: bool = True,
        start_anywhere: bool = False,
        max_episode_steps: int | None = None,
    ) -> None:
        if members not in ("step", "episode", "mean"):
            raise unknown("choice of members", members, ["step", "episode", "mean"])
        count = checked("num_envs", count, Count)
        max_episode_steps = checked("max_episode_steps", max_episode_steps, Count | None)
        starts = model.sound_rows(starts, "starts")
        self.task = simulated_task(overridden(model.features.task, task), starts, model.learned)
        self._measure = uncertainty or bool(penalty) or max_disagreement is not None
        self.simulator = Simulator(model, self.task, members == "step" and not self._measure, steady=True)
        self._reward, self._success = self.simulator.reward, placed(self.task.success)
        self.observation_space = observation_space_of(self.task)
        self.action_space = to_gym(self.task.action_space)
        self.blown_up = 0
        self._members, self._penalty, self._max_disagreement = members, penalty, max_disagreement
        self._time_limit = max_episode_steps or self.task.time_limit or math.inf

        assert self.task.observation_space and self.task.action_space
        self._dtype = np.promote_types(self.task.observation_space.dtype, np.float32)
        bounds = np.array([self.task.action_space.low, self.task.action_space.high], self._dtype)
        self._low, self._high = bounds[:, None].repeat(count, 1)  # NumPy is slow to broadcast short rows
        self._features, self._past = model.features, model.features.past
        self.action_size = model.features.action_size
        self._first = self._past.usable(starts) if start_anywhere else _first_rows(self._past, starts)
        self._start_states = self._past.states(starts, self._first)
        self._start_goals = self._goals = self._goal_changes = None
        if self.task.goal_space:
            if starts.desired_goals is None:
                raise InputError(
                    f"{self.task.name} has goals, and starts has no desired_goals. Use data that has."
                )
            self._start_goals = starts.desired_goals[self._first]
            self._goals = np.zeros((count, self.task.goal_space.size), self._dtype)
            self._goal_changes = GoalChanges.of(starts, self.task.achieved_goal)

        self._states = np.zeros((count, self._past.width), self._dtype)
        self._steps, self._member, self._goal_rows = np.zeros((3, count), dtype=np.int64)
        self._goal_rng = np.random.default_rng(0)
        self._generator = torch.Generator(model.device)
        self._noise, self._started = Noise(self.simulator.stepper.persistence, self._generator), False

    def seed_noise(self, rng: np.random.Generator) -> None:
        self._generator.manual_seed(seed := int(rng.integers(2**63)))
        self._goal_rng = np.random.default_rng(seed)

    def restart(
        self,
        rows: np.ndarray,
        rng: np.random.Generator,
        options: Mapping[str, Any] | None = None,
        members: np.ndarray | None = None,
    ) -> None:
        """Begin new episodes in these rows. `options` may place their "state" and "goal".

        Their `members` are drawn unless they are given.
        """
        options, drawn = dict(options or {}), rng.integers(len(self._start_states), size=len(rows))
        if not all(np.isfinite(as_array(options.get(name, 0))).all() for name in ("state", "goal")):
            raise InputError("the state and the goal that reset is given must be finite.")
        if np.shape(options.get("state", 0))[-1:] == (self._features.observation_size,):
            state = torch.from_numpy(np.array(options["state"], np.float64))
            options["state"] = self._past.at_rest(state).numpy()

        def first(name: str, recorded: np.ndarray) -> np.ndarray:
            shape = (len(self._states), recorded.shape[1])
            return np.broadcast_to(options[name], shape)[rows] if name in options else recorded[drawn]

        self._states[rows] = first("state", self._start_states)
        if self._goals is not None and self._start_goals is not None:
            self._goals[rows] = first("goal", self._start_goals)
        if members is None:
            members = rng.integers(self.simulator.members, size=len(rows))
        self._member[rows] = members
        self._steps[rows], self._goal_rows[rows] = 0, self._first[drawn]
        self._noise.restart(torch.from_numpy(rows))
        self._started = True

    def observe(self, rows: int | slice = slice(None)) -> Any:
        """Fresh arrays, in the spaces' dtypes."""
        assert self.task.observation_space
        state = self._past.present(self._states[rows]).astype(self.task.observation_space.dtype, "C")
        if self._goals is None or self.task.goal_space is None:
            return state
        goal = self._goals[rows].astype(self.task.goal_space.dtype)
        observation = observations.pack(self.task, state, goal)
        return observation | {"achieved_goal": observation["achieved_goal"].astype(goal.dtype)}

    @torch.inference_mode()
    def step(self, actions: Any) -> StepArrays:
        actions = as_array(actions).astype(self._dtype, copy=False)
        if not self._started:
            raise InputError("call reset() before step().")
        if actions.size != len(self._states) * self.action_size or np.isnan(actions).any():
            raise InputError(
                f"step takes an action from {self.action_space} for each environment, without NaN."
            )
        check_actions(self._features, actions, "step was given")
        obs, goal = self._tensor(self._states), self._tensor(self._goals)
        actions = actions.reshape(len(obs), self.action_size)
        bounded = "action_space" not in self.task.overruled
        action = self._tensor(
            np.minimum(np.maximum(actions, self._low), self._high) if bounded else actions.copy()
        )
        member: Any = "mean" if self._members == "mean" else None
        if self._members == "episode":
            member = self._tensor(self._member)
        step = self.simulator.step(obs, action, goal, self._generator, member, self._measure, self._noise)

        measured = {
            "blown_up": step.blown_up,
            "disagreement": step.disagreement,
            "uncertainty": step.uncertainty,
        }
        if self._success:
            present = self._past.present
            measured["is_success"] = self._success(present(obs), action, present(step.next_obs), goal)
        info = {name: values.cpu().numpy() for name, values in measured.items() if values is not None}
        after, terminated = step.next_obs.cpu().numpy(), step.terminated.cpu().numpy()
        if self._goal_changes and self._goals is not None:
            self._goal_rows, goals = self._goal_changes.after_step(
                self._goal_rows, self._goals, self._states, after, self._goal_rng
            )
            self._goals = goals.astype(self._dtype)
        self._states = after
        self._steps += 1
        self.blown_up += int(np.count_nonzero(info["blown_up"]))

        reward = step.reward.cpu().numpy().astype(np.float64)
        truncated = (self._steps >= self._time_limit) | info["blown_up"]
        if self._penalty:
            info["penalty"] = self._penalty * info["uncertainty"]
            reward -= info["penalty"]
        if self._max_disagreement is not None:
            truncated |= info["disagreement"] > self._max_disagreement
        return StepArrays(reward, terminated, truncated, info)

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> np.ndarray:
        """The reward had the goal been another, for HER. A penalty is kept if `info` holds it."""
        if self._goals is None or self.task.reward is None:
            raise InputError(
                "relabelling goals needs a goal environment whose Task has a reward. Pass task=."
            )
        goal = self._tensor(np.array(desired_goal, np.float64))
        state = goal.new_zeros(*goal.shape[:-1], self._features.observation_size)
        state[..., list(self.task.achieved_goal)] = self._tensor(np.array(achieved_goal, np.float64))
        action = goal.new_zeros(*goal.shape[:-1], self.action_size)
        reward = self._reward(state, action, state, goal).cpu().numpy().astype(np.float64)
        if not self._penalty or info is None:
            return reward
        if isinstance(info, Mapping):
            return reward - info.get("penalty", 0)
        return reward - [row.get("penalty", 0) for row in info]

    def _tensor(self, array: np.ndarray | None) -> Any:
        return None if array is None else torch.from_numpy(array).to(self.simulator.device)


def _first_rows(past: Past, starts: Transitions) -> np.ndarray:
    """Of each episode, the first whose past the model can be given."""
    rows = past.usable(starts)
    return rows[np.unique(np.searchsorted(starts.episode_ends(), rows, side="right"), return_index=True)[1]]
