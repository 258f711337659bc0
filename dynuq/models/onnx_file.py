"""A model's `predict` as an ONNX file, by torch's exporter."""

import json
import logging
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dynuq._support.files import check_output_file, replacing
from dynuq._support.torch_defaults import cpu_by_default
from dynuq.errors import InputError
from dynuq.models.interface import Model

_INPUTS, _OUTPUTS = ["observation", "action"], ["mean", "variance"]


class _Moments(torch.nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self._model = model

    def forward(self, observation: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        prediction = self._model.predict(observation, action)
        return prediction.mean, prediction.variance


@cpu_by_default()
@torch.no_grad()
def export(model: Model, path: Path, overwrite: bool) -> None:
    """Of a model on the CPU. It is written only if ONNX Runtime agrees, on other rows than were traced."""
    check_output_file(path, overwrite)
    for package in (name for name in ("onnxscript", "onnxruntime") if not find_spec(name)):
        raise InputError(f"exporting needs {package}.\nInstall it: pip install 'dynuq[export]'.")
    features, module = model.features, _Moments(model).eval()
    obs = torch.randn(8, features.past.width, generator=torch.Generator().manual_seed(0), dtype=torch.float32)
    action = obs.new_tensor(features.past.idle_action).repeat(len(obs), 1)
    action += 0 if features.discrete_actions else obs[:, :1].flip(0)
    expected = module(obs[3:], action[3:])  # which also fills the caches, before a tracer's tensors could

    program = _traced(module, (obs[:3], action[:3]))
    names = {
        "observation": features.observation_names,
        "action": features.task.action_names,
        "target": model.target_names,
    }
    program.model.metadata_props.update({f"{kind}_names": json.dumps(own) for kind, own in names.items()})
    program.model.metadata_props["history"] = str(features.history)
    content = program.model_proto.SerializeToString()
    _check(content, (obs[3:], action[3:]), expected)
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def _traced(module: torch.nn.Module, example: tuple[Tensor, Tensor]) -> Any:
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


def _check(content: bytes, given: tuple[Tensor, Tensor], expected: tuple[Tensor, Tensor]) -> None:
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
