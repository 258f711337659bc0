"""DynamicsModel: features, scaling and an ensemble, in the data's own units."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from dynuq._support.files import PathLike, check_output_file, replacing
from dynuq.distributions import Prediction
from dynuq.errors import InputError
from dynuq.models.ensemble import Ensemble
from dynuq.models.features import NO_TASK, Features
from dynuq.models.model_file import model_bytes, read_model
from dynuq.models.reward_model import RewardModel
from dynuq.models.row_sample import NOTABLE_SHARE, RowSample
from dynuq.task import Task
from dynuq.transitions import Transitions


class DynamicsModel:
    """A probabilistic model of how an observation changes under an action.

    Get one from `dynuq.fit` or `DynamicsModel.load`. Results are tensors on the model's device, in
    float64 for float64 observations and else in float32, and are differentiable in both inputs.

    Attributes:
        config: The settings it was trained with.
        data_fingerprint: `Transitions.fingerprint` of its training data.
        calibration_fingerprint: That of the data it was recalibrated on, or None if it was not.
        history: One record for each member and validated epoch. A model file does not hold it.
    """

    def __init__(
        self,
        features: Features,
        ensemble: Ensemble,
        config: Mapping[str, Any],
        data_fingerprint: str,
        outcomes: RewardModel | None = None,
        calibration_fingerprint: str | None = None,
        seen: Mapping[str, RowSample] | None = None,
    ) -> None:
        self.features = features
        self.ensemble = ensemble
        self.reward_model = outcomes
        self.seen = dict(seen or {})
        self.config = dict(config)
        self.data_fingerprint = data_fingerprint
        self.calibration_fingerprint = calibration_fingerprint
        self.history: list[dict[str, float]] = []

    def __repr__(self) -> str:
        return f"DynamicsModel({self.config['loss']}, {self.members} members, targets={self.target_names})"

    @property
    def task(self) -> Task | None:
        return None if self.features.task == NO_TASK else self.features.task

    @property
    def members(self) -> int:
        return len(self.ensemble.parameters)

    @property
    def target_names(self) -> list[str]:
        """The observation columns whose change is predicted."""
        return self.features.target_names

    @property
    def device(self) -> torch.device:
        return self.ensemble.parameters.device

    def to(self, device: torch.device | str) -> Self:
        """Move the model, in place."""
        self.ensemble = self.ensemble.to(device)
        self.reward_model = self.reward_model and self.reward_model.to(device)
        return self

    def predict(self, obs: ArrayLike | Tensor, action: ArrayLike | Tensor) -> Prediction:
        """The distribution of the targets [..., D], for observations [..., O] and actions [..., A]."""
        obs, action = self._batch(obs, action)
        inputs = self.features.inputs(obs, action)
        members = self.ensemble(inputs.reshape(-1, inputs.shape[-1]))
        return Prediction(members.map(lambda x: x.reshape(len(x), *obs.shape[:-1], *x.shape[2:])))

    def hidden(self, obs: ArrayLike | Tensor, action: ArrayLike | Tensor) -> Tensor:
        """The features that each member's prediction is linear in: its last hidden layer, [E, ..., units]."""
        return self.ensemble.hidden(self.features.inputs(*self._batch(obs, action)))

    def step(
        self,
        obs: ArrayLike | Tensor,
        action: ArrayLike | Tensor,
        member: int | ArrayLike | Tensor | None = None,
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
        obs, action = self._batch(obs, action)
        prediction = self.predict(obs, action)
        if member is None:
            return self.features.apply(
                obs, prediction.sample(generator=generator) if noise else prediction.mean
            )
        index = torch.as_tensor(member)
        if (
            index.is_floating_point()
            or index.shape not in ((), obs.shape[:-1])
            or (index // self.members).any()
        ):
            raise InputError(f"member is a number from 0 to {self.members - 1}, or one of them for each row.")
        chosen = prediction.member(index.long())
        return self.features.apply(obs, chosen.sample(generator) if noise else chosen.mean)

    def targets(self, data: Transitions) -> Tensor:
        """What `predict` is about, [B, D], for these transitions."""
        self.features.check(data)
        return self.features.targets(self._tensor(data.observations), self._tensor(data.next_observations))

    def overlap(self, data: Transitions) -> dict[str, float]:
        """The shares of these rows that the model met in "training", "validation" and "recalibration".

        Shares under 1% are left out. The share of a part with over 8,192 rows is estimated from a sample.
        """
        shares = {part: sample.share_of(data) for part, sample in self.seen.items()}
        # A file from before models kept such samples recognises only a whole part.
        fingerprint = data.fingerprint()
        whole = {"training": self.data_fingerprint, "recalibration": self.calibration_fingerprint}
        shares |= {part: 1.0 for part, own in whole.items() if own == fingerprint}
        return {part: share for part, share in shares.items() if share >= NOTABLE_SHARE}

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write one safetensors file. Given a folder, write `model.safetensors` in it."""
        path = model_path(path)
        check_output_file(path, overwrite)
        with replacing(path) as temporary:
            temporary.write_bytes(self._bytes())

    def _bytes(self) -> bytes:
        parts = (self.features, self.ensemble, self.config, self.data_fingerprint, self.reward_model)
        return model_bytes(*parts, self.calibration_fingerprint, self.seen)

    @classmethod
    def load(cls, path: PathLike, device: torch.device | str = "cpu") -> Self:
        """Read a model file, or the model of a run's folder."""
        return cls(*read_model(model_path(path))).to(device)

    def _tensor(self, values: ArrayLike | Tensor) -> Tensor:
        return as_floats(values, self.device)

    def _batch(self, obs: ArrayLike | Tensor, action: ArrayLike | Tensor) -> tuple[Tensor, Tensor]:
        """Both as tensors with the same leading dimensions."""
        features, obs, action = self.features, self._tensor(obs), self._tensor(action)
        if features.discrete_actions and action.ndim < obs.ndim:
            action = action[..., None]
        try:
            if (obs.shape[-1], action.shape[-1]) == (features.observation_size, features.action_size):
                batch = torch.broadcast_tensors(obs[..., 0], action[..., 0])[0].shape
                if not torch.compiler.is_compiling():
                    features.check_actions(action, "the model was given")
                return obs.expand(*batch, -1), action.expand(*batch, -1)
        except (IndexError, RuntimeError):
            pass
        raise InputError(
            f"the model takes observations [..., {features.observation_size}] and actions "
            f"[..., {features.action_size}]; got {list(obs.shape)} and {list(action.shape)}."
        )


def as_floats(values: ArrayLike | Tensor, device: torch.device | str | None = None) -> Tensor:
    """In float64 if they are, and else in float32."""
    if not isinstance(values, Tensor):
        values = torch.from_numpy(np.array(values, order="C"))
    return values.to(device, torch.promote_types(values.dtype, torch.float32))


def model_path(path: PathLike) -> Path:
    """The model file that a run's folder or a file's own path stands for."""
    return Path(path) / "model.safetensors" if Path(path).is_dir() else Path(path)
