"""Adapt a stored run into a new one."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

from dynuq import formats
from dynuq._support.claims import claim_folder
from dynuq._support.files import check_output_file
from dynuq._support.ownership import RUN
from dynuq.evaluation import Evaluation
from dynuq.evaluation.one_step.evaluate import scores_of
from dynuq.jobs.runs.folder import read_run, write_run
from dynuq.jobs.runs.split import whole_file
from dynuq.models.dynamics import DynamicsModel
from dynuq.models.storage.user_functions import UserFunctions
from dynuq.training.adaptation.adapt import adapt
from dynuq.training.engine.members.hardware import choose_device


def adapt_run(
    run: Path, data: Path, test: Path | None, out: Path, device: str, overwrite: bool, code: UserFunctions
) -> tuple[Evaluation, Evaluation, dict[str, Any]]:
    """The scores before and after, on `test` or else on `data`, and what the correction does.

    The new run records none of the old one's parts, since they are of the system before the change.
    """
    model_only = out.suffix == ".safetensors"
    if model_only:
        check_output_file(out, overwrite)
    model = read_run(run, code)[0].to(choose_device(device))
    recent, parts = formats.read(data), {"test": whole_file(test)} if test else {}
    scored = model.sound_rows(recent, f"'{data}'")
    if test:
        scored = model.sound_rows(parts["test"].data, f"'{test}'")

    with nullcontext() if model_only else claim_folder(out, overwrite, writes=RUN):
        adapted = adapt(model, recent)
        before, after = scores_of(model, scored), scores_of(adapted, scored)
        if model_only:
            adapted.save(out, overwrite=overwrite)
        else:
            write_run(out, adapted, {name: part.origin for name, part in parts.items()})
    return before, after, _described(adapted)


def _described(model: DynamicsModel) -> dict[str, Any]:
    """The gains other than 1, and the targets that have an offset or wider intervals."""
    correction, features = model.correction, model.features
    actions = features.task.action_names or [f"action_{k}" for k in range(features.action_size)]
    gains = zip(actions, correction.gains.tolist() if correction else [], strict=False)
    touched = correction.offset.touched.tolist() if correction and correction.offset else []
    return {
        "gains": {name: gain for name, gain in gains if gain != 1},
        "columns": [name for name, own in zip(model.target_names, touched, strict=False) if own],
    }
