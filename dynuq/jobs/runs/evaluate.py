"""Score stored runs, and group those that differ in their seed alone."""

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
from dynuq.models.dynamics import DynamicsModel
from dynuq.models.storage.user_functions import NO_CODE, UserFunctions
from dynuq.models.trained import model_path
from dynuq.training.config.settings import CUSTOM, Config
from dynuq.training.engine.members.hardware import choose_device
from dynuq.transitions import Transitions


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
) -> tuple[list[ScoredRun], dict[str, list[Summary]]]:
    """Each run's scores in order, and for each dataset the table's rows. A model counts once."""
    if part not in (None, *PARTS):
        raise unknown("part", part, PARTS)
    where, load = (
        choose_device(Config(seed=seed, device=device).device),
        lru_cache(maxsize=1)(formats.read),
    )
    unfamiliar, checked = formats.read(other) if other else None, dict[tuple, tuple]()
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
    return runs, {
        dataset: [Summary.of(seeds) for seeds in recipes.values()] for dataset, recipes in groups.items()
    }


def _recipe(path: Path, model: DynamicsModel) -> str:
    """What runs must share to be seeds of one row. Nothing shows that two nameless functions are the same."""
    loss = model.config.get("loss_function") or model.config["loss"]
    if loss == CUSTOM or "<" in f"{loss}{model.config.get('network')}":
        return str(path)
    return repr([sorted((model.config | {"seed": None}).items()), model.task and model.task.identity()])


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
