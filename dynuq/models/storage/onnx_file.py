"""A model's `predict` as an ONNX file, by torch's exporter."""

import json
import logging
import math
import warnings
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from dynuq._support.devices import cpu_by_default
from dynuq._support.files import check_output_file, replacing
from dynuq.distributions import Distribution
from dynuq.errors import InputError
from dynuq.models.base import Model
from dynuq.models.forward import ForwardPass
from dynuq.models.networks.ensemble import Ensemble
from dynuq.models.storage.onnx_inputs import needs_float64, usual_rows

_INPUTS, _OUTPUTS = ["observation", "action"], ["mean", "variance"]
_TRACED_ROWS = 3


class _CosineBySine(TorchFunctionMode):
    """Most releases of ONNX Runtime have a sine in float64, and no cosine."""

    def __torch_function__(self, function: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        if function in (torch.cos, Tensor.cos) and args and args[0].dtype == torch.float64:
            return (args[0] + torch.tensor([math.pi / 2], dtype=torch.float64)).sin()
        return function(*args, **kwargs or {})


class _Moments(torch.nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self._model = model

    def forward(self, observation: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        with _CosineBySine():
            prediction = self._model.predict(observation, action)
        return prediction.mean.float(), prediction.variance.float()


class _Exportable(Ensemble):
    """Its network is in float32 once the inputs' offset is off, as ONNX Runtime lacks much in float64."""

    def __call__(self, inputs: Tensor, per_member: bool = False) -> Distribution:
        mean = self.inputs.mean
        centred = replace(self, inputs=self.inputs._replace(mean=mean - mean[:1]))
        members = Ensemble.__call__(centred, (inputs - mean[0, 0]).float(), per_member)
        return members.map(lambda x: x.to(inputs.dtype))


def exportable(ensemble: Ensemble) -> Ensemble:
    """Bound beforehand, since the exporter cannot follow a module's buffers out of their bytes."""
    return _Exportable(**vars(ensemble.bound(ensemble.parameters)))


@cpu_by_default()
@torch.no_grad()
def write_onnx(model: Model, traced: Model, forward: ForwardPass, path: Path, overwrite: bool) -> torch.dtype:
    """Returns the inputs' dtype. It is written only if ONNX Runtime agrees, on rows that were not traced.

    Args:
        traced: The model with an `exportable` ensemble.
        forward: The model's, which tells what its inputs are like.
    """
    check_output_file(path, overwrite)
    if missing := [name for name in ("onnxscript", "onnxruntime") if not find_spec(name)]:
        raise InputError(f"exporting needs {missing[0]}.\nInstall it: pip install 'dynuq[export]'.")
    rows = usual_rows(model, forward)
    dtype = torch.float64 if needs_float64(model, forward, *rows) else torch.float32
    example = tuple(each[:_TRACED_ROWS].to(dtype, copy=True) for each in rows)
    checked = tuple(each[_TRACED_ROWS:].to(dtype) for each in rows)
    expected = _Moments(model)(*checked)  # which also fills the caches, before a tracer's tensors could
    content = _content(_traced(_Moments(traced).eval(), example), model)
    _check(content, checked, expected)
    with replacing(path) as temporary:
        temporary.write_bytes(content)
    return dtype


def _content(program: Any, model: Model) -> bytes:
    features, proto = model.features, program.model_proto
    _drop_notes(proto)
    names = {
        "observation": features.observation_names,
        "action": features.task.action_names,
        "target": model.target_names,
    }
    facts = {f"{kind}_names": own for kind, own in names.items()}
    for name, value in (facts | {"history": features.history, "step_seconds": model.step_seconds}).items():
        proto.metadata_props.add(key=name, value=json.dumps(value))
    return proto.SerializeToString()


def _drop_notes(message: Any) -> None:
    """The exporter notes where each operation came from, with this machine's folders and lines of code."""
    for field, value in message.ListFields():
        if field.name in ("metadata_props", "doc_string"):
            message.ClearField(field.name)
        elif field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                _drop_notes(part)


def _traced(module: torch.nn.Module, example: tuple[Tensor, ...]) -> Any:
    logger, batch = logging.getLogger("torch.onnx"), {0: torch.export.Dim("batch")}
    level = logger.level
    try:
        logger.setLevel(logging.ERROR)  # it tells of every package that is not installed
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module,
                example,
                input_names=_INPUTS,
                dynamic_shapes=(batch, batch),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise _unexportable(error.__cause__ or error) from error
    finally:
        logger.setLevel(level)
    assert program
    # The exporter calls values after their operations, so "mean" is taken.
    for value in (value for node in program.model.graph for value in node.outputs if value.name in _OUTPUTS):
        value.name = f"{value.name}_inside"
    for value, name in zip(program.model.graph.outputs, _OUTPUTS, strict=True):
        value.name = name
    return program


def _check(content: bytes, given: tuple[Tensor, ...], expected: tuple[Tensor, ...]) -> None:
    import onnxruntime

    try:
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        found = session.run(_OUTPUTS, {name: own.numpy() for name, own in zip(_INPUTS, given, strict=True)})
    except Exception as error:  # its errors have no base class of their own
        raise _unexportable(error) from error
    for ours, theirs in zip(expected, map(torch.from_numpy, found), strict=True):
        if ours.shape != theirs.shape or ((ours - theirs).abs() > 0.01 * ours.abs().amax(0) + 1e-30).any():
            raise _unexportable("the result computes something else")


def _unexportable(cause: object) -> InputError:
    return InputError(
        f"this model cannot be exported: {str(cause).strip().splitlines()[0]}\n"
        "Write your network or prior with torch's functions alone, and torch.where in place of if."
    )
