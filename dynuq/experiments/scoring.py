"""Score stored runs, and group those that differ in their seed alone."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from dynuq import formats
from dynuq.errors import InputError, unknown
from dynuq.evaluation.evaluating import scored_columns
from dynuq.evaluation.summary import ScoredRun, Summary
from dynuq.experiments.parts import PARTS, Origin
from dynuq.experiments.runs import load_run
from dynuq.training.config import Config
from dynuq.training.hardware import choose_device
from dynuq.transitions import Transitions


def score_runs(
    paths: Sequence[Path],
    data: Path | None,
    part: str | None,
    other: Path | None,
    target: str | None,
    device: str,
    seed: int,
) -> tuple[str, list[ScoredRun], list[Summary]]:
    """The data's name, each run's scores in order, and the table's rows."""
    if part not in (None, *PARTS):
        raise unknown("part", part, PARTS)
    where, load = (
        choose_device(Config(seed=seed, device=device).device),
        lru_cache(maxsize=1)(formats.read),
    )
    unfamiliar, checked = formats.read(other) if other else None, []
    for path in paths:
        model, origins = load_run(path)
        try:
            source, rows = recorded_rows(origins, data, part, load)
            model._features.check(rows, f"'{source}'")
            if unfamiliar:
                model._features.check(unfamiliar, f"'{other}'")
            scored_columns(model, target)
        except InputError as error:
            raise InputError(f"run '{path}': {error}") from None
        if rows.fingerprint() == model.calibration_fingerprint:
            warnings.warn(f"'{path}' was recalibrated on these very rows, which flatters it.", stacklevel=2)
        # The whole file's fingerprint, because each seed splits it differently.
        trained_on = origins["train"].fingerprint if "train" in origins else model.data_fingerprint
        checked.append((path, model, trained_on, source, rows))

    runs, groups, names = [], defaultdict(list), dict[str, None]()
    for path, model, trained_on, source, rows in checked:
        runs.append(ScoredRun.measure(str(path), model.to(where), rows, unfamiliar, target, seed))
        recipe = repr(sorted((model.config | {"seed": None}).items()))
        groups[recipe, trained_on, source].append(runs[-1])
        names[model._features.task.name or source.stem] = None
    summaries = [
        Summary(group[0].config["loss"], group[0].config["beta"], group[0].config["members"], group)
        for group in groups.values()
    ]
    return ", ".join(names), runs, summaries


def recorded_rows(
    origins: Mapping[str, Origin], data: Path | None, part: str | None, load: Callable[[Path], Transitions]
) -> tuple[Path, Transitions]:
    """The file to score, and the transitions from it."""
    if data and not part:
        if "train" in origins and load(data).fingerprint() == origins["train"].fingerprint:
            warnings.warn(
                f"'{data}' includes the rows that the model trained on, which flatters it.\n"
                "Leave --data out to score the recorded test part.",
                stacklevel=2,
            )
        return data, load(data)
    part = part or "test"
    if part not in origins:
        raise InputError(f"it has no recorded {part} part.\nName the transitions with --data FILE.")
    source = data or Path(origins[part].path)
    if not (data or source.exists() or "*" in str(source)):
        raise InputError(
            f"its dataset '{source}' is gone.\nSay where it is now with --data FILE --part {part}."
        )
    return source, origins[part].take(load(source), source)
