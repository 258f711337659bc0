"""Distill a stored run, for its export."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dynuq import formats
from dynuq._support.files import check_output_file
from dynuq.errors import InputError
from dynuq.evaluation import Evaluation
from dynuq.evaluation.one_step.evaluate import scores_of
from dynuq.jobs.runs.folder import read_run
from dynuq.models.dynamics import DynamicsModel
from dynuq.models.export.file import is_c
from dynuq.models.export.step import require
from dynuq.models.storage.user_functions import UserFunctions
from dynuq.training.distillation.distill import distill


class Distilled(NamedTuple):
    """The scores are of the run's test part if `on_test`, and else of the student's own data."""

    student: DynamicsModel
    teacher_scores: Evaluation
    student_scores: Evaluation
    on_test: bool


def distill_run(
    run: Path, data: Path, out: Path, overwrite: bool, code: UserFunctions, **settings: Any
) -> Distilled:
    """For the file `out`, which it does not write. What would stop that is refused before any training."""
    check_output_file(out, overwrite)
    teacher, origins = read_run(run, code)
    if is_c(out):
        teacher.features.check_simulates()
    require(*{".c": ["casadi"], ".onnx": ["onnxscript", "onnxruntime"]}.get(out.suffix.lower(), []))

    rows, test = formats.read(data), None
    scored = teacher.sound_rows(rows, f"'{data}'")
    if origin := origins.get("test"):
        if origin.fingerprint == rows.fingerprint() and len(origin.row_numbers) < len(rows):
            # The student must not meet the rows that it is scored on.
            others = np.delete(np.arange(len(rows)), origin.row_numbers)
            test, rows = rows.part(origin.row_numbers), rows.part(others)
        else:
            with suppress(InputError):
                test = origin.take(origin.find(formats.read), formats.read)
    scored = teacher.sound_rows(test) if test else scored
    student = distill(teacher, rows, **settings)
    return Distilled(student, scores_of(teacher, scored), scores_of(student, scored), test is not None)
