"""The tables behind the headline: error bars, the LL's terms, strata and dimensions. Seeds are averaged."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from dynuq.evaluation import Evaluation, bootstrap
from dynuq.evaluation.baselines import NAMES
from dynuq.evaluation.coverage import LEVELS
from dynuq.evaluation.summary import Summary, mean_coverage, mean_of
from dynuq.report.table import Table
from dynuq.report.words.names import Results, labels
from dynuq.report.words.phrases import DASH, in_seconds, number
from dynuq.report.words.standing import all_rollouts

_TERMS = ("baseline", "reduction", "resolution", "miscalibration", "shape")
_COVERAGE = [f"In {level:.0%}" for level in LEVELS]
_PART_TITLES = ["Rows", "RMSE", "LL", "CRPS", "Sharpness", *_COVERAGE]
_PART_NOTE = "“In 50%” is the share of outcomes in the central 50% interval. Sharpness is the RMS of σ."
_SCORE_TITLES = ["CRPS", "Energy score", "Calibration error", "AUSE", "Worst 1%", "AUROC"]
_SCORE_NOTE = (
    "Lower is better in the first four. “Worst 1%” is those rows' share of the squared error. "
    "AUROC needs data from another policy or system."
)
_FEW_ROWS = 2000


def decomposition_table(results: Results) -> Table:
    def rows(summary: Summary) -> Iterator[list[str]]:
        yield [number(summary.ll[0]), *(number(summary.term(name)) for name in _TERMS)]

    notes = [
        "LL = baseline + reduction + resolution - miscalibration + shape. Smaller errors earn reduction."
    ]
    sizes = [one.n for summaries in results.values() for each in summaries for one in each.evaluations()]
    if min(sizes) < _FEW_ROWS:
        notes.append(
            "With so few rows, chance adds to both resolution and miscalibration: about 0.03 a dimension "
            "with 200 rows, and 0.01 with 1,000."
        )
    return _table("The LL's terms", results, ["LL", *map(str.title, _TERMS)], rows, notes)


def baseline_table(results: Results) -> Table:
    """A log's columns have units of their own, so each gets a line."""

    def rows(summary: Summary) -> Iterator[list[str]]:
        first = summary.evaluations()
        baselines = (mean_of(first, lambda one: one.baselines.get(name)) for name in NAMES)  # noqa: B023
        errors, held = (summary.rmse[0] or 0.0, *baselines), mean_coverage(first, 0.9)
        yield [f"1{in_seconds(1, summary)}", "all", *map(_small, errors), _percent(held)]
        runs = all_rollouts(summary)
        if not runs or (steps := min(len(run.n) for run in runs)) < 2:
            return
        curves = [[run.rmse, *map(run.baseline_rmse, NAMES), run.coverage[0.9]] for run in runs]
        lines = [("all", _mean_at(steps, curves))]
        names = runs[0].target_names
        if summary.runs[0].is_log and len(names) > 1 and all(run.target_names == names for run in runs):
            curves = [[run.dimension_rmse, *run.baselines.values(), run.dimension_coverage] for run in runs]
            lines += zip(names, _mean_at(steps, curves).T, strict=True)
        for name, (*rmses, held) in lines:
            ahead = f"{steps:,}{in_seconds(steps, summary)}"
            yield [ahead, name, *map(_small, rmses), _percent(held) if summary.has_density else DASH]

    notes = [
        "The linear models are fitted to the scored rows, and each fifth is predicted from the other four.",
        "For a column and a step at which a baseline is worse than one to its left, it has that one's error.",
    ]
    return _table(
        "RMSE beside the baselines", results, ["Steps", "Of", "RMSE", *NAMES.values(), "In 90%"], rows, notes
    )


def rotation_table(results: Results) -> Table:
    def rows(summary: Summary) -> Iterator[list[str]]:
        if not (runs := all_rollouts(summary)):
            return
        shared = [name for name in runs[0].degrees if all(name in run.degrees for run in runs)]
        for steps, name in itertools.product(sorted({1, min(len(run.n) for run in runs)}), shared):
            errors = _mean_at(steps, [[*run.degrees[name].values()] for run in runs])
            yield [f"{steps:,}{in_seconds(steps, summary)}", name, *map(_small, errors)]

    note = "The mean angle between the real rotation and the predicted one, in free runs."
    titles = ["Steps", "Rotation", "Error", *NAMES.values()]
    return _table("Errors of rotations, in degrees", results, titles, rows, [note])


def _mean_at(steps: int, seeds: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
    return np.mean([[curve[steps - 1] for curve in curves] for curves in seeds], axis=0)


def detail_tables(results: Results) -> list[Table]:
    bars = "95% intervals, from resampling the episodes and the seeds."
    tables = [
        baseline_table(results),
        rotation_table(results),
        decomposition_table(results),
        _table("Error bars", results, ["RMSE", "LL", *_COVERAGE], _intervals, [bars]),
        _table("Other scores", results, _SCORE_TITLES, _scores, [_SCORE_NOTE]),
        _table("Strata", results, ["Stratum", *_PART_TITLES], _strata, [_PART_NOTE]),
        _table("Dimensions", results, ["Dimension", *_PART_TITLES], _dimensions, [_PART_NOTE]),
    ]
    return [table for table in tables if table.rows]


def _table(
    title: str,
    results: Results,
    titles: list[str],
    rows: Callable[[Summary], Iterator[list[str]]],
    notes: list[str],
) -> Table:
    body = [
        [dataset, label, *row]
        for dataset, summaries in results.items()
        for summary, label in labels(summaries).items()
        if summary.runs
        for row in rows(summary)
    ]
    first = 0 if len(results) > 1 else 1  # a single dataset needs no column
    header = [("", name) for name in ("Data", "Model", *titles)]
    return Table(title, header[first:], [row[first:] for row in body], notes)


def _intervals(summary: Summary) -> Iterator[list[str]]:
    def span(score: str, text: Callable[[float], str]) -> str:
        low, high = bootstrap.interval(summary.replicates(score))
        return DASH if math.isnan(low) else f"{text(low)} to {text(high)}"

    coverage = (span(f"coverage_{level}", _percent) for level in LEVELS)
    yield [span("rmse", _small), span("ll", number), *coverage]


def _scores(summary: Summary) -> Iterator[list[str]]:
    runs = summary.evaluations()
    yield [
        _small(mean_of(runs, lambda one: one.crps)),
        _small(mean_of(runs, lambda one: one.energy_score)),
        _percent(mean_of(runs, lambda one: one.calibration_error)),
        _small(mean_of(runs, lambda one: one.sparsification and one.sparsification.area)),
        _percent(mean_of(runs, lambda one: one.worst_share)),
        number(mean_of(summary.runs, lambda run: run.shift and run.shift.auroc)),
    ]


def _strata(summary: Summary) -> Iterator[list[str]]:
    return _parts([{"all": one} | one.strata for one in summary.evaluations()])


def _dimensions(summary: Summary) -> Iterator[list[str]]:
    return _parts([one.dimensions for one in summary.evaluations() if len(one.target_names) > 1])


def _parts(seeds: Sequence[Mapping[str, Evaluation]]) -> Iterator[list[str]]:
    for name in dict.fromkeys(name for parts in seeds for name in parts):
        runs = [parts[name] for parts in seeds if name in parts]
        yield [
            name,
            f"{mean_of(runs, lambda one: one.n):,.0f}",
            _small(mean_of(runs, lambda one: one.rmse)),
            number(mean_of(runs, lambda one: one.ll)),
            _small(mean_of(runs, lambda one: one.crps)),
            _small(mean_of(runs, lambda one: one.sharpness)),
            *(_percent(mean_coverage(runs, level)) for level in LEVELS),
        ]


def _small(value: float) -> str:
    return number(value, significant=3)


def _percent(share: float) -> str:
    return DASH if math.isnan(share) else f"{share:.1%}"
