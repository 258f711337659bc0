"""Batched steps through a model, with rewards and terminations."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from dynuq._support.devices import Placed
from dynuq.distributions import Prediction
from dynuq.distributions.base import draw
from dynuq.errors import InputError
from dynuq.models.base import Model
from dynuq.models.replay.programs import Programs, in_blocks
from dynuq.models.simulation.noise import Noise, sample_with
from dynuq.models.simulation.stepper import CACHED_ROWS
from dynuq.models.simulation.steps import drawn_change
from dynuq.task import Task, TransitionFunction

_BLOWN_UP = 1e3  # a change of so many standard deviations of the training data's
_PLAIN_ROWS = 4 * CACHED_ROWS  # without programs, larger blocks make up for the cost of a call

MemberChoice = Tensor | Literal["mean"] | None


class SimulatedStep(NamedTuple):
    """What a batch of B rows did.

    Attributes:
        blown_up: Rows whose prediction was absurd. They stay where they were, and earn nothing.
        disagreement: The standard deviation of the members' means, in standard deviations of the
            training targets, as a root mean square over dimensions. None if not asked for.
        uncertainty: Likewise, of the whole predictive distribution.
        variance: [B, D], that distribution's, in the targets' units. None if not asked for.
    """

    next_obs: Tensor
    reward: Tensor
    terminated: Tensor
    blown_up: Tensor
    disagreement: Tensor | None = None
    uncertainty: Tensor | None = None
    variance: Tensor | None = None


class Simulator:
    """A model and a Task's functions. What the Task leaves out, the model must have learned.

    Args:
        quick: As for `Model.stepper`.
        steady: Whether `step` will always be given the same number of rows.

    Attributes:
        stepper: For whole rollouts. For calls to `step`, make a `Noise` of its persistence.
        terminated: Whether a transition ends its episode, or the chance of that. None if none does.
    """

    def __init__(self, model: Model, task: Task, quick: bool = False, steady: bool = False) -> None:
        stepper = model.stepper(task, quick)
        self.stepper = replace(stepper, programs=Programs(bool(stepper.forward and stepper.forward.is_own)))
        self._is_student = bool(stepper.forward and stepper.forward.has_one_member)
        self._steady = steady
        self.features, self.members, self.device = model.features, model.members, model.device
        self.target_std = model.target_std.float()
        self._reward: TransitionFunction | None = placed(task.reward)
        self.terminated: TransitionFunction | None = placed(task.terminated)
        if not task.reward and "reward" in model.learned:
            self._reward = model.predict_reward
        if not task.terminated and "terminated" in model.learned:
            self.terminated = model.predict_termination
        self._has_own_task = are_built_in(self._reward, self.terminated)

    @property
    def reward(self) -> TransitionFunction:
        if self._reward is None:
            raise InputError(
                "there is no reward: no Task gives one that the data bears out, and the model has not "
                "learned one.\n"
                "Pass a Task with a reward (task=, --task), or train on data that has rewards."
            )
        return self._reward

    @torch.no_grad()
    def step(
        self,
        obs: Tensor,
        action: Tensor,
        goal: Tensor | None,
        generator: torch.Generator,
        member: MemberChoice = None,
        measure: bool = True,
        noise: Noise | None = None,
    ) -> SimulatedStep:
        """Sample one step of [B, O]. With a history, `obs` and the result's `next_obs` have their past.

        Args:
            member: Each row's member [B]; None to draw them; "mean" for the ensemble's mean, without noise.
            measure: Whether to give the uncertainty, for which every member must see every row.
            noise: That of the trajectories which these rows continue. Without it, each step's is new.
        """
        normals = noise.advance(len(obs)) if noise else None
        programs, is_once = self.stepper.programs, self._is_student or (member is None and not measure)
        most = max((CACHED_ROWS if programs.replays else _PLAIN_ROWS) // (1 if is_once else self.members), 1)
        given = (
            0,
            most,
            self._steady or not programs.replays,
            obs,
            action,
            normals,
            generator,
            member,
            measure,
        )
        if self._has_own_task:
            return SimulatedStep(*in_blocks(partial(programs, self._whole_step), *given, goal))
        moved = in_blocks(partial(programs, self._moved), *given)
        return SimulatedStep(*self._judged(obs, action, goal, generator, *moved))

    def _whole_step(self, *given: Any) -> tuple[Tensor, ...]:
        obs, action, _, generator, *_, goal = given
        return self._judged(obs, action, goal, generator, *self._moved(*given[:-1]))

    def _moved(
        self,
        obs: Tensor,
        action: Tensor,
        normals: Tensor | None,
        generator: torch.Generator,
        member: MemberChoice,
        measure: bool,
    ) -> tuple[Tensor, ...]:
        """The next state, whether it is sound, and what `SimulatedStep` has only if it is measured."""
        forward, variances = self.stepper.forward, None
        if member is None and not measure and not self._is_student:
            change = self._sample_one_member_a_row(obs, action, normals, generator)
        elif forward and self._is_student and not isinstance(member, str):
            if member is None:
                member = torch.randint(
                    self.members, (len(obs),), generator=generator, device=generator.device
                )
            own, epistemic = forward.one_member(obs, action, member.to(self.device))
            change, variances = sample_with(own, normals, generator), measure and (epistemic, own.variance)
        else:
            everyone = Prediction(self.stepper(obs, action))
            if isinstance(member, str):
                change = everyone.mean
            else:
                change = drawn_change(everyone, member, generator, normals)
            variances = measure and (everyone.epistemic, everyone.aleatoric)
        spreads = self._spreads(*variances) if variances else ()
        sound = (change / self.target_std).abs().amax(-1) < _BLOWN_UP
        change = change.nan_to_num(0.0) * sound[:, None].to(change.dtype)
        return self.features.advanced(obs, action, change, self.stepper.bounds), sound, *spreads

    def _judged(
        self, obs: Tensor, action: Tensor, goal: Tensor | None, generator: torch.Generator, *moved: Tensor
    ) -> tuple[Tensor, ...]:
        """The fields of a `SimulatedStep`."""
        after, sound, *spreads = moved
        transition = (self.features.past.present(obs), action, self.features.past.present(after), goal)
        reward = self.reward(*transition).to(after.dtype) * sound
        ended = self.terminated(*transition) if self.terminated else torch.zeros_like(sound)
        if ended.is_floating_point():
            ended = draw(torch.rand, ended.shape, generator, ended) < ended
        return after, reward, ended.bool() & sound, ~sound, *spreads

    def _spreads(self, epistemic: Tensor, aleatoric: Tensor) -> tuple[Tensor, ...]:
        variances = (epistemic, epistemic + aleatoric)
        spreads = (spread_of(each, self.target_std).nan_to_num(_BLOWN_UP, _BLOWN_UP) for each in variances)
        return *spreads, variances[1]

    def _sample_one_member_a_row(
        self, obs: Tensor, action: Tensor, normals: Tensor | None, generator: torch.Generator
    ) -> Tensor:
        """Rows are dealt out at random in equal shares, which costs one network's work."""
        share = math.ceil(len(obs) / self.members)
        seats = torch.randperm(self.members * share, generator=generator, device=generator.device)
        seats = seats.to(self.device)
        rows = seats.clamp(max=len(obs) - 1) if len(seats) > len(obs) else seats

        def dealt(values: Tensor) -> Tensor:
            return values.index_select(0, rows).view(self.members, share, -1)

        members = self.stepper(dealt(obs), dealt(action))
        drawn = sample_with(members, None if normals is None else dealt(normals), generator).flatten(0, 1)
        places = seats.scatter(0, seats, torch.arange(len(seats), device=self.device))
        return drawn.index_select(0, places[: len(obs)])


def spread_of(variances: Tensor, target_std: Tensor) -> Tensor:
    """[..., D] -> [...]: a standard deviation in units of the targets', as a root mean square over D."""
    return (variances / target_std.square()).mean(-1).sqrt()


def are_built_in(*functions: TransitionFunction | None) -> bool:
    """Those of dynuq's own Tasks depend on nothing but their arguments, so they can be replayed."""
    homes = ("dynuq.tasks.built_in.", "dynuq.tasks.goals", "dynuq.tasks.shaping")
    return all(getattr(each, "__module__", "").startswith(homes) for each in functions if each)


def placed(function: TransitionFunction | None) -> TransitionFunction | None:
    """A user's function may hold tensors of its own, on another device than the model's."""
    if function is None or getattr(function, "__module__", "").startswith("dynuq."):
        return function
    return Placed(function)
