"""A model's step as an ONNX file, by torch's exporter."""

import json
import logging
import math
import warnings
from copy import copy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from dynuq.distributions import Distribution
from dynuq.models.components.past import Rows
from dynuq.models.export.rows import needs_float64, trial_rows
from dynuq.models.export.step import Exportable, check_same, facts, require, unexportable, whole_step
from dynuq.models.networks.ensemble import Ensemble

_INPUTS = ["observation", "action"]
_TRACED_ROWS = 3


class _CosineBySine(TorchFunctionMode):
    """Most releases of ONNX Runtime have a sine in float64, and no cosine."""

    def __torch_function__(self, function: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        if function in (torch.cos, Tensor.cos) and args and args[0].dtype == torch.float64:
            return (args[0] + torch.tensor([math.pi / 2], dtype=torch.float64)).sin()
        return function(*args, **kwargs or {})


class _Step(torch.nn.Module):
    def __init__(self, model: Exportable) -> None:
        super().__init__()
        self._model = model
        self.outputs = ["mean", "variance"] + (["next_observation"] if model.features.covers_state else [])

    def forward(self, observation: Tensor, action: Tensor) -> tuple[Tensor, ...]:
        with _CosineBySine():
            results = whole_step(self._model, observation, action)
        # The next observation keeps the inputs' dtype, since it is the next call's input.
        results |= {name: results[name].float() for name in ("mean", "variance")}
        return tuple(results[name] for name in self.outputs)


class _InFloat32(Ensemble):
    """Its network is in float32 once the inputs' offset is off, as ONNX Runtime lacks much in float64."""

    def __call__(self, inputs: Tensor, per_member: bool = False) -> Distribution:
        mean = self.inputs.mean
        centred = replace(self, inputs=self.inputs._replace(mean=mean - mean[:1]))
        members = Ensemble.__call__(centred, (inputs - mean[0, 0]).float(), per_member)
        return members.map(lambda x: x.to(inputs.dtype))


def to_onnx(model: Any) -> tuple[bytes, torch.dtype]:
    """The file of a `DynamicsModel` on the CPU, and the dtype of its inputs."""
    require("onnxscript", "onnxruntime")
    rows, traced = trial_rows(model), copy(model)
    dtype = torch.float64 if needs_float64(model, rows) else torch.float32
    # Bound beforehand, since the exporter cannot follow a module's buffers out of their bytes.
    traced.ensemble = _InFloat32(**vars(model.ensemble.bound(model.ensemble.parameters)))
    example = tuple(each[:_TRACED_ROWS].to(dtype, copy=True) for each in rows)
    (step := _Step(traced).eval())(*example)  # this fills the caches, before a tracer's tensors could
    proto = _traced(step, example).model_proto
    _drop_notes(proto)
    for name, value in facts(model).items():
        proto.metadata_props.add(key=name, value=json.dumps(value))
    content, rows = proto.SerializeToString(), rows.to(dtype)
    check_same(model, rows, dict(zip(step.outputs, _run(content, rows), strict=True)), tolerance=1e-2)
    return content, dtype


def _drop_notes(message: Any) -> None:
    """The exporter notes where each operation came from, with this machine's folders and lines of code."""
    for field, value in message.ListFields():
        if field.name in ("metadata_props", "doc_string"):
            message.ClearField(field.name)
        elif field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                _drop_notes(part)


def _traced(module: _Step, example: tuple[Tensor, ...]) -> Any:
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
        raise unexportable(error.__cause__ or error) from error
    finally:
        logger.setLevel(level)
    assert program
    # The exporter calls values after their operations, so "mean" is taken.
    for value in (
        value for node in program.model.graph for value in node.outputs if value.name in module.outputs
    ):
        value.name = f"{value.name}_inside"
    for value, name in zip(program.model.graph.outputs, module.outputs, strict=True):
        value.name = name
    return program


def _run(content: bytes, rows: Rows) -> list[Tensor]:
    import onnxruntime

    try:
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        found = session.run(None, {name: own.numpy() for name, own in zip(_INPUTS, rows, strict=True)})
    except Exception as error:  # its errors have no base class of their own
        raise unexportable(error) from error
    return [*map(torch.from_numpy, found)]
