"""Recalibrate a stored run into a new one."""

from contextlib import nullcontext
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from dynuq import formats
from dynuq._support.claims import claim_folder
from dynuq._support.files import check_output_file
from dynuq._support.ownership import RUN
from dynuq.errors import InputError
from dynuq.evaluation import Evaluation
from dynuq.evaluation.one_step.evaluate import scores_of
from dynuq.jobs.runs.evaluate import recorded_rows
from dynuq.jobs.runs.folder import read_run, write_run
from dynuq.jobs.runs.split import read_as_recorded
from dynuq.models.storage.user_functions import UserFunctions
from dynuq.training.calibration.calibrate import calibrate
from dynuq.training.engine.members.hardware import choose_device


def recalibrate(
    run: Path,
    data: Path | None,
    part: str | None,
    out: Path,
    device: str,
    overwrite: bool,
    code: UserFunctions,
) -> tuple[Evaluation, Evaluation]:
    """The scores before and after, on the rows that the recalibration was fitted to."""
    if part not in (None, "val"):
        raise InputError("only the validation part may recalibrate a model. Write --part val.")
    model_only = out.suffix == ".safetensors"
    if model_only:
        check_output_file(out, overwrite)
    model, origins = read_run(run, code)
    model.to(choose_device(device))

    load = lru_cache(maxsize=1)(formats.read)
    trained_on = [origins["train"].fingerprint] if "train" in origins else []
    if data and read_as_recorded(data, trained_on, load).fingerprint() in trained_on:
        if origins["val"].fingerprint != origins["train"].fingerprint:
            raise InputError(f"the model trained on '{data}'.\nLeave --data out to use its validation data.")
        part = "val"  # the file that was split, whose other parts must stay out
    source, rows = recorded_rows(origins, data, part if data else "val", load)
    sound = model.sound_rows(rows, f"'{source}'")

    with nullcontext() if model_only else claim_folder(out, overwrite, writes=RUN):
        calibrated = calibrate(model, rows)
        if model_only:
            calibrated.save(out, overwrite=overwrite)
        else:
            found = {name: replace(own, path=str(own.find(load))) for name, own in origins.items()}
            write_run(out, calibrated, found)
    return scores_of(model, sound), scores_of(calibrated, sound)
