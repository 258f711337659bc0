"""A model's `predict` as an ONNX file, by torch's exporter."""

import json
import logging
import warnings
from copy import copy
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor

from dynuq._support.files import check_output_file, replacing
from dynuq._support.torch_defaults import cpu_by_default
from dynuq.errors import InputError
from dynuq.models.interface import Model


class _Moments(torch.nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self._model = model

    def forward(self, observation: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        prediction = self._model.predict(observation, action)
        return prediction.mean, prediction.variance


@cpu_by_default()
def export(model: Model, path: Path, overwrite: bool) -> None:
    check_output_file(path, overwrite)
    if not find_spec("onnxscript"):
        raise InputError("exporting needs onnxscript.\nInstall it: pip install 'dynuq[export]'.")
    features, module = model.features, _Moments(copy(model).to("cpu")).eval()
    action = torch.tensor(features.past.idle_action, dtype=torch.float32).repeat(3, 1)
    example, batch = (action.new_zeros(3, features.past.width), action), {0: torch.export.Dim("batch")}
    module(*example)  # fills the caches, which must not hold a tracer's tensors
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    try:
        logger.setLevel(logging.ERROR)  # it tells of every package that is not installed
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                module,
                example,
                input_names=["observation", "action"],
                output_names=["mean", "variance"],
                dynamic_shapes=(batch, batch),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(
            f"torch cannot export this model: {cause}\n"
            "Write your network or prior with torch's functions alone, and torch.where in place of if."
        ) from error
    finally:
        logger.setLevel(level)
    assert program
    names = {
        "observation": features.observation_names,
        "action": features.task.action_names,
        "target": model.target_names,
    }
    program.model.metadata_props.update({f"{kind}_names": json.dumps(own) for kind, own in names.items()})
    program.model.metadata_props["history"] = str(features.history)
    with replacing(path) as temporary:
        temporary.write_bytes(program.model_proto.SerializeToString())
