"""The step that every export is derived from, and the check that it must pass."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from importlib.util import find_spec
from typing import Any, Protocol, Self, TypeVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from dynuq._support.devices import for_training
from dynuq.distributions import Prediction
from dynuq.errors import InputError
from dynuq.models.components.features import Features
from dynuq.models.components.past import Rows
from dynuq.models.forward import ForwardPass

_TINY = 1e-60  # the root of 0 has no derivative
_USE_TORCH = "Write your network or prior with torch's functions alone, and torch.where in place of if."


class Exportable(Protocol):
    """What an export needs of a `Model`."""

    features: Features
    sample_rows: Rows | None

    @property
    def target_std(self) -> Tensor: ...

    @property
    def step_seconds(self) -> float | None: ...

    def to(self, device: torch.device | str) -> Self: ...

    def predict(self, obs: Any, action: Any) -> Prediction: ...

    def forward_pass(self) -> ForwardPass | None: ...


Exported = TypeVar("Exported", bound=Exportable)


@contextmanager
def on_cpu(model: Exported) -> Iterator[Exported]:
    """A copy to export, without gradients."""
    device = model.target_std.device
    with for_training(), torch.no_grad():
        try:
            yield copy(model).to("cpu")
        finally:
            copy(model).to(device)  # the copies share a user's module, which moves in place


def whole_step(model: Exportable, state: Tensor, action: Tensor) -> dict[str, Tensor]:
    """The targets' "mean" and "variance" [B, D].

    If they cover the observation, also the "next_observation" [B, W] and the "next_variance" [B, O].
    """
    forward = model.forward_pass()
    prediction = Prediction(forward(state, action)) if forward else model.predict(state, action)
    return _results(model.features, prediction, state, action)


def _results(features: Features, prediction: Prediction, state: Tensor, action: Tensor) -> dict[str, Tensor]:
    results = {"mean": prediction.mean, "variance": prediction.variance}
    if features.covers_state:
        results["next_observation"] = features.advanced(state, action, results["mean"])
        spread = results["variance"].clamp(min=_TINY).sqrt()
        results["next_variance"] = features.by_column(spread).square()
    return results


def check_same(model: Exportable, rows: Rows, found: Mapping[str, Tensor], tolerance: float) -> None:
    """Refuse an export whose results are not the model's, within this share of a step's usual change."""
    features, usual = model.features, model.target_std.double()
    expected = _results(features, model.predict(*rows), *rows)
    for name, result in found.items():
        if result.shape != expected[name].shape:
            raise unexportable(f"its {name} comes out in another shape")
        ours, theirs = expected[name].double(), result.double()
        scale = features.by_column(usual) if name.startswith("next") else usual
        if name.endswith("variance"):
            error, allowed = theirs.sqrt() - ours.sqrt(), 0.01 * ours.sqrt() + 0.1 * tolerance * scale
        else:
            error, rounding = theirs - ours, 4 * torch.finfo(result.dtype).eps * ours.abs()
            allowed = rounding + tolerance * pad(
                scale, (0, ours.shape[1] - len(scale))
            )  # a past is only copied
        if name == "next_observation":  # an angle at one of its bounds may come out at the other
            error[:, : len(scale)] = features.difference(*map(features.past.present, (theirs, ours)))
        if not ((error.abs() <= allowed) | ours.isnan()).all():
            raise unexportable(
                f"its {name} comes out differently on rows that were not traced",
                "Your network or prior must treat each row alone, draw no random numbers, and stay in torch.",
            )


def facts(model: Exportable) -> dict[str, Any]:
    """What a file says of its model, as JSON values."""
    features = model.features
    return {
        "observation_names": features.observation_names,
        "action_names": [*features.task.action_names],
        "target_names": features.target_names,
        "history": features.history,
        "step_seconds": model.step_seconds,
    }


def require(*packages: str) -> None:
    if missing := [name for name in packages if not find_spec(name)]:
        raise InputError(f"exporting needs {missing[0]}.\nInstall it: pip install 'dynuq[export]'.")


def unexportable(cause: object, fix: str = _USE_TORCH) -> InputError:
    return InputError(
        f"this model cannot be exported: {str(cause).strip().splitlines()[0].rstrip('.')}.\n{fix}"
    )
