"""`evaluate`: score models in memory or stored runs, and group those that differ in their seed alone."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from hashlib import sha256
from pathlib import Path

from dynuq import formats
from dynuq.errors import InputError, unknown, warn_caller, warn_of_data
from dynuq.evaluation.multistep.replay import HORIZON
from dynuq.evaluation.one_step.evaluate import scored_columns
from dynuq.evaluation.summary import ScoredRun, Summary
from dynuq.jobs.runs.folder import read_run, stale_caution
from dynuq.jobs.runs.split import PARTS, Load, Origin
from dynuq.models.base import Model
from dynuq.models.dynamics import DynamicsModel
from dynuq.models.networks.student import Student
from dynuq.models.storage.model_file import model_path
from dynuq.models.storage.user_functions import NO_CODE, UserFunctions
from dynuq.report.report import Report
from dynuq.training.config.settings import CUSTOM, Config
from dynuq.training.engine.members.hardware import choose_device
from dynuq.transitions import Transitions


def make_report(
    models: Model | Mapping[str, Model | Sequence[Model]],
    data: Transitions,
    *,
    other: Transitions | None = None,
    target: str | None = None,
    seed: int = 0,
    horizon: int = HORIZON,
) -> Report:
    """Score models on held-out data, as `dynuq evaluate` does.

    Args:
        models: One model, or several by name. A list under one name holds the seeds of one row.
        other: Data from another policy or from a changed system, to see whether the model detects it.
        target: As for `dynuq.evaluate`.
        horizon: Steps that each free run looks ahead.
    """
    named = models if isinstance(models, Mapping) else {"model": models}
    rows = {name: list(own) if isinstance(own, Sequence) else [own] for name, own in named.items()}
    every = [model for own in rows.values() for model in own]
    are_models = all(rows.values()) and all(isinstance(model, Model) for model in every)
    if not every or not are_models or isinstance(models, Sequence):
        raise InputError('make_report takes a model, or a dictionary such as {"small": a, "large": [b, c]}.')
    summaries = [
        Summary.of(
            [ScoredRun.measure(str(name), model, data, other, target, seed, horizon) for model in own],
            str(name) if named is models else "",
        )
        for name, own in rows.items()
    ]
    records = [run.to_json() for summary in summaries for run in summary.runs]
    task = every[0].task
    return Report({(task and task.name) or "Data": summaries}, records, isinstance(models, Mapping), rows)


def score_runs(
    paths: Sequence[Path],
    data: Path | None,
    part: str | None,
    other: Path | None,
    target: str | None,
    device: str,
    seed: int,
    code: UserFunctions = NO_CODE,
    horizon: int = HORIZON,
) -> Report:
    """Its records are the runs' scores, in order. A model counts once."""
    if part not in (None, *PARTS):
        raise unknown("part", part, PARTS)
    where = choose_device(Config(seed=seed, device=device).device)
    load = lru_cache(maxsize=1)(formats.read)
    unfamiliar = formats.read(other) if other else None
    checked: dict[tuple, tuple] = {}
    for path in paths:
        model, origins = read_run(path, code)
        try:
            source, rows = recorded_rows(origins, data, part, load)
            model.sound_rows(rows, f"'{source}'")
            if unfamiliar:
                model.sound_rows(unfamiliar, f"'{other}'")
            scored_columns(model, target)
        except InputError as error:
            raise InputError(f"run '{path}': {error}") from None
        identity = (sha256(model_path(path).read_bytes()).digest(), rows.fingerprint())
        if identity in checked:
            warn_caller(
                UserWarning(f"'{path}' is the same model as '{checked[identity][0]}', and counts once.")
            )
        else:
            checked[identity] = (path, model, origins, source, rows)
    runs, groups = [], defaultdict[str, dict](lambda: defaultdict(list))
    for path, model, origins, source, rows in checked.values():
        run = ScoredRun.measure(str(path), model.to(where), rows, unfamiliar, target, seed, horizon)
        runs.append(replace(run, cautions=[*run.cautions, *_cautions(path, run, origins, rows)]))
        # The whole file's fingerprint, because each seed splits it differently.
        trained_on = origins["train"].fingerprint if "train" in origins else model.data_fingerprint
        dataset = model.features.task.name or source.stem
        groups[dataset][_recipe(path, model), trained_on, source].append(runs[-1])
    results = {dataset: [*map(Summary.of, recipes.values())] for dataset, recipes in groups.items()}
    return Report(results, [run.to_json() for run in runs], with_runs=True)


def _recipe(path: Path, model: DynamicsModel) -> str:
    """What runs must share to be seeds of one row. Nothing shows that two nameless functions are the same."""
    loss = model.config.get("loss_function") or model.config["loss"]
    if loss == CUSTOM or "<" in f"{loss}{model.config.get('network')}":
        return str(path)
    settings = model.config | {"seed": None, "adapted": model.correction is not None}
    settings["distilled"] = isinstance(model.ensemble.network, Student)
    # What `discover` measures differs a little with each seed's split.
    task = replace(model.features.task, moving_above=0.0, push_distance=0.0, effector_position=())
    return repr([sorted(settings.items()), task.identity()])


def _cautions(path: Path, run: ScoredRun, origins: Mapping[str, Origin], rows: Transitions) -> list[str]:
    cautions = [stale] if (stale := stale_caution(path)) else []
    # A model from before they kept a sample of their rows still knows its file.
    trained_on_it = "train" in origins and rows.fingerprint() == origins["train"].fingerprint
    if trained_on_it and "training" not in run.evaluation.overlap:
        cautions.append(f"The scored rows include those that '{path}' trained on, which flatters it.")
        warn_of_data(f"{cautions[-1]}\nLeave --data out to score the recorded test part.")
    return cautions


def recorded_rows(
    origins: Mapping[str, Origin], data: Path | None, part: str | None, load: Load
) -> tuple[Path, Transitions]:
    """The file to score, and the transitions from it."""
    if data and not part:
        return data, load(data)
    part = part or "test"
    if part not in origins:
        raise InputError(f"it has no recorded {part} part.\nName the transitions with --data FILE.")
    source = data or origins[part].find(load)
    if not (data or source.exists() or "*" in str(source)):
        raise InputError(
            f"its dataset '{source}' is gone.\nSay where it is now with --data FILE --part {part}."
        )
    return source, origins[part].take(source, load)
