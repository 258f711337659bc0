"""`Model`: all that evaluation, reports, simulators, planners and environments know of a dynamics model."""

import math
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor

from dynuq.distributions import Prediction
from dynuq.distributions.base import VARIANCE_FLOOR
from dynuq.errors import InputError
from dynuq.models.arguments import Values, as_batch, as_episodes, as_floats, with_past
from dynuq.models.components.features import NO_TASK, Features
from dynuq.models.components.matching import check_data
from dynuq.models.components.past import Rows
from dynuq.models.components.reward import RewardModel
from dynuq.models.components.seen_rows import NOTABLE_SHARE, RowSample
from dynuq.models.export.casadi_function import to_casadi
from dynuq.models.forward import ForwardPass
from dynuq.models.jacobians import by_outputs
from dynuq.models.simulation.noise import Persistence, Persistences
from dynuq.models.simulation.simulate import Simulation, simulate
from dynuq.models.simulation.stepper import Stepper
from dynuq.models.simulation.steps import drawn_change
from dynuq.task import Task
from dynuq.transitions import Transitions

if TYPE_CHECKING:
    import casadi


@dataclass(eq=False, repr=False)
class Model(ABC):
    """A probabilistic model of how an observation changes under an action.

    Get one from `dynuq.fit`, `DynamicsModel.load` or `dynuq.from_function`. Everything else that it does
    follows from `predict`, so a subclass that overrides `predict` is scored, simulated and planned through
    accordingly. Results are tensors on the model's device, in the data's units: in float64 for float64
    observations, and else in float32.

    A model that was trained with `history=` takes each observation together with its past, as `with_past`
    gives it. Where a shape below says O for `obs`, it is then wider.

    Attributes:
        config: The settings it was trained with.
        history: One record for each member and validated epoch. A model file does not hold it.
        data_fingerprint: `Transitions.fingerprint` of its training data.
        calibration_fingerprint: That of the data it was recalibrated on, or None if it was not.
        persistence: How its simulations' noise carries over from step to step, or None if it does not.
        cautions: Warnings about its training data, which its reports repeat.
        sample_rows: A few of its training rows, on which its exports are checked. Its file holds none.
    """

    features: Features
    config: dict[str, Any]
    data_fingerprint: str = ""
    _: KW_ONLY
    reward_model: RewardModel | None = None
    calibration_fingerprint: str | None = None
    seen: dict[str, RowSample] = field(default_factory=dict)
    sample_rows: Rows | None = None
    persistence: Persistences | None = None
    cautions: list[str] = field(default_factory=list)
    history: list[dict[str, float]] = field(default_factory=list)

    def __repr__(self) -> str:
        about = f"{self.config['loss']}, {self.members} members, targets={self.target_names}"
        return f"{type(self).__name__}({about})"

    @abstractmethod
    def predict(self, obs: Values, action: Values) -> Prediction:
        """The distribution of the targets [..., D], for observations [..., O] and actions [..., A]."""

    @property
    @abstractmethod
    def members(self) -> int:
        """E, the size of the ensemble."""

    @property
    @abstractmethod
    def target_std(self) -> Tensor:
        """[D]: each target's standard deviation in the training data, or 1 if it was constant."""

    @property
    def device(self) -> torch.device:
        return self.target_std.device

    @property
    def task(self) -> Task | None:
        task = self.features.task
        return None if task == NO_TASK and not task.physics else task

    @property
    def step_seconds(self) -> float | None:
        """How long one of its steps takes, or None if its training data did not say."""
        return self.features.time_step.seconds if self.features.time_step else None

    @property
    def target_names(self) -> list[str]:
        """The observation columns whose change is predicted."""
        return self.features.target_names

    @property
    def variance_floor(self) -> Tensor:
        """[D]: the least variance of a member, in the targets' units."""
        return VARIANCE_FLOOR * self.target_std.square()

    @property
    def learned(self) -> tuple[str, ...]:
        """Those of "reward" and "terminated" that it has learned, because its Task did not give them."""
        return self.reward_model.names if self.reward_model else ()

    def to(self, device: torch.device | str) -> Self:
        """Move the model, in place."""
        self.reward_model = self.reward_model and self.reward_model.to(device)
        self.persistence = self.persistence and self.persistence.to(device)
        return self

    def step(
        self,
        obs: Values,
        action: Values,
        member: int | Values | None = None,
        generator: torch.Generator | None = None,
        *,
        noise: bool = True,
    ) -> Tensor:
        """A sample of the next observation, [..., O].

        Args:
            member: One index, or one for each row. By default each row draws its own.
            noise: False gives the mean in place of a sample: the member's, or else the ensemble's.
        """
        self.features.check_simulates()
        obs, action = self.as_batch(obs, action)
        prediction = self.predict(obs, action)
        index = None if member is None else _member_index(member, self.members, obs.shape[:-1])
        if noise:
            change = drawn_change(prediction, index, generator)
        else:
            change = prediction.mean if index is None else prediction.member(index).mean
        return self.features.advanced(obs, action, change)

    def simulate(
        self,
        observations: Values,
        actions: Values,
        *,
        particles: int = 256,
        generator: torch.Generator | None = None,
    ) -> Simulation:
        """Run an episode on from its first K observations [..., K, O], under all its T actions [..., T, A].

        The result holds the T + 1 - K observations that follow. It passes no gradient. K is at least one more
        than the model's history.

        Args:
            particles: About how many noisy trajectories to draw. Each keeps one member throughout.
            generator: By default a new one with the seed 0, so that a call can be repeated.
        """
        observations, actions = as_episodes(self.features, observations, actions, self.device)
        given, least = observations.shape[-2], self.features.history + 1
        if not least <= given <= actions.shape[-2]:
            fix = f"This model has history={least - 1}." if least > 1 else "Give the first observation alone."
            raise InputError(
                f"simulate takes K observations [..., K, O] and T actions [..., T, A], with {least} ≤ K ≤ T; "
                f"got {list(observations.shape)} and {list(actions.shape)}.\n{fix}"
            )
        starts = self.with_past(observations, actions[..., : given - 1, :])
        starts, actions = self.as_batch(starts[..., None, :], actions[..., given - 1 :, :])
        generator = generator or torch.Generator(self.device).manual_seed(0)
        return simulate(self.stepper(), starts[..., 0, :], actions.to(starts), particles, generator)

    def linearize(self, obs: Values, action: Values) -> tuple[Tensor, Tensor]:
        """Each member's Jacobians of the mean next observation: A [E, ..., O, O] and B [E, ..., O, A].

        `A.mean(0)` is the ensemble's, and `A.std(0)` the members' spread.
        """
        self.features.check_simulates()
        if self.features.discrete_actions:
            raise InputError("discrete actions have no derivative, so this model cannot be linearised.")
        obs, action = self.as_batch(obs, action)
        if (forward := self.forward_pass()) and forward.is_own:
            of_obs, of_action = forward.jacobians(obs, action)
        else:
            of_obs, of_action = by_outputs(self.features, self.predict, obs, action)
        return of_obs.contiguous(), of_action.contiguous()

    def to_casadi(self) -> "casadi.Function":
        """The step as a CasADi function: (observation, action) -> (next observation, variance).

        The next observation is that of `step` without noise, and the variance [O] is that of its columns.
        docs/deploying.md has an example.
        """
        return to_casadi(self)

    def with_past(self, observations: Values, actions: Values) -> Tensor:
        """The last of K observations [..., K, O] with its past, given the K - 1 actions between them.

        It has that observation's columns, and then each earlier step's observation and action, newest first.
        If K is too small, the system is taken to have rested before.
        """
        return with_past(self.features, *as_episodes(self.features, observations, actions, self.device))

    def observations(self, data: Transitions) -> Tensor:
        """What `predict` takes as `obs` for each of these transitions: its observation, with its past."""
        check_data(self.features, data)
        return as_floats(self.features.past.states(data, np.arange(len(data))), self.device)

    def predict_reward(
        self, obs: Values, action: Values, next_obs: Values, goal: Values | None = None
    ) -> Tensor:
        """[...]: the learned reward of these transitions. The observations have no past."""
        return self._predict_learned("reward", obs, action, next_obs, goal)

    def predict_termination(
        self, obs: Values, action: Values, next_obs: Values, goal: Values | None = None
    ) -> Tensor:
        """[...]: the learned chance that these transitions end their episodes. Simulations draw from it."""
        return self._predict_learned("terminated", obs, action, next_obs, goal)

    def targets(self, data: Transitions) -> Tensor:
        """What `predict` is about, [B, D], for these transitions."""
        check_data(self.features, data)
        obs, next_obs = (as_floats(each, self.device) for each in (data.observations, data.next_observations))
        return self.features.targets(obs, next_obs)

    def sound_rows(self, data: Transitions, role: str = "the data") -> Transitions:
        """The rows of `data` that count, screened as in its training. Other data is refused."""
        check_data(self.features, sound := data.sound(self.config.get("robust", True)), role)
        return sound

    def overlap(self, data: Transitions) -> dict[str, float]:
        """The shares of these rows that it met in "training", "validation", "recalibration" or "adaptation".

        Shares under 1% are left out. The share of a part with over 8,192 rows is estimated from a sample.
        """
        shares = {part: sample.share_of(data) for part, sample in self.seen.items()}
        # A file from before models kept such samples recognises only a whole part.
        fingerprint = data.fingerprint()
        whole = {"training": self.data_fingerprint, "recalibration": self.calibration_fingerprint}
        shares |= {part: 1.0 for part, own in whole.items() if own == fingerprint}
        return {part: share for part, share in shares.items() if share >= NOTABLE_SHARE}

    def as_batch(self, obs: Values, action: Values) -> tuple[Tensor, Tensor]:
        """Both as checked tensors with the same leading dimensions, as a `predict` of yours may want."""
        return as_batch(self.features, obs, action, self.device)

    def forward_pass(self) -> ForwardPass | None:
        """The pass that `predict` makes through a trained ensemble. None if it predicts in another way."""
        return None

    def stepper(self, task: Task | None = None, quick: bool = False) -> Stepper:
        """The model as simulations step it, within the bounds of this Task or else of its own.

        Args:
            quick: One network computes each row, even if the model is recalibrated.
        """
        features, task = self.features, task or self.features.task
        features.check_simulates()
        task.check_sizes(features.observation_size, features.action_size)
        forward, per_member = self.forward_pass(), False
        if forward:
            per_member = quick and forward.ensemble.recalibration is not None
            forward = replace(forward.frozen(), per_member=per_member)
        persistence = self.persistence and (self.persistence.quick if per_member else self.persistence.exact)
        if offset := forward and forward.offset:
            persistence = (persistence or Persistence(offset.correlation)).at_least(offset.correlation)
        bounds = None if "observation_space" in task.overruled else task.observation_space
        if bounds and not any(map(math.isfinite, (*bounds.low, *bounds.high))):
            bounds = None
        return Stepper(features, self.predict, forward, self.members, self.device, persistence, bounds)

    def _predict_learned(
        self, name: str, obs: Values, action: Values, next_obs: Values, goal: Values | None
    ) -> Tensor:
        if self.reward_model is None or name not in self.learned:
            raise InputError(
                f"this model has not learned {name!r}: its Task gives that, or its data does not show it.\n"
                f"Use the Task's {name}, or train with a Task that has none."
            )
        if self.reward_model.uses_goal and goal is None:
            raise InputError(f"this model's {name!r} depends on the goal. Pass it as the fourth argument.")
        features = self.features.without_past
        obs, action = as_batch(features, obs, action, self.device)
        transition = [obs, action, as_batch(features, next_obs, action, self.device)[0].to(obs)]
        if self.reward_model.uses_goal and goal is not None:
            transition.append(as_floats(goal, self.device).to(obs).expand(*obs.shape[:-1], -1))
        return self.reward_model.predict(name, features, *transition)


def _member_index(member: int | Values, members: int, batch: torch.Size) -> Tensor:
    index = torch.as_tensor(member)
    if index.is_floating_point() or index.shape not in ((), batch) or (index // members).any():
        raise InputError(f"member is a number from 0 to {members - 1}, or one of them for each row.")
    return index.long()
