"""Every figure of the report, in order, with a line on how to read it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from dynuq.errors import unknown
from dynuq.report.figures import learning, planning, residuals, uncertainty
from dynuq.report.figures.sheet import NewPanel, Sheet
from dynuq.report.figures.style import Series, series_of
from dynuq.report.words.names import Results


class Chart(NamedTuple):
    """`name` is its files'. `draw` asks for as many panels as one dataset's models call for, perhaps none."""

    name: str
    title: str
    draw: Callable[[NewPanel, list[Series]], None]
    reading: str


CHARTS = (
    Chart(
        "decomposition",
        "Where the LL comes from",
        uncertainty.decomposition,
        "Nats above knowing nothing; the diamond is their sum. Reduction is earned by smaller errors alone, "
        "and the others by the uncertainty. A lead is the best LL's terms less another's.",
    ),
    Chart(
        "reliability",
        "Reliability",
        uncertainty.reliability,
        "An honest model follows the diagonal. Above it intervals are too wide, and below it too narrow.",
    ),
    Chart(
        "pit",
        "PIT histogram",
        uncertainty.pit,
        "Where each outcome fell in its predicted distribution. Flat is honest, a hump means too wide, "
        "a U too narrow, and a slope a bias.",
    ),
    Chart(
        "sparsification",
        "Does uncertainty rank the errors?",
        uncertainty.sparsification,
        "The RMSE that remains as the most uncertain rows are dropped. The nearer a curve runs to the "
        "thin one below it, which drops the worst rows first, the better the ranking.",
    ),
    Chart(
        "dimensions",
        "Each dimension",
        uncertainty.dimensions,
        "One dimension far from the others is hidden in the pooled scores. Coverage should sit on the line.",
    ),
    Chart(
        "residuals",
        "Size of the errors",
        residuals.absolute,
        "An RMSE far to the right of the bulk means that a few rows hold most of the squared error.",
    ),
    Chart(
        "residuals_by_stratum",
        "Errors at rest, in motion and in contact",
        residuals.by_stratum,
        "Each stratum sums to one, so that rare contacts show as clearly as common rows.",
    ),
    Chart(
        "standardised_residuals",
        "Errors over predicted σ",
        residuals.standardised,
        "A peak above N(0, 1) means that σ is too large; tails above it, that σ misses the large errors. "
        "An honest model with heavy tails shows both, so judge that one by the Q-Q plot.",
    ),
    Chart(
        "qq",
        "Q-Q plot",
        residuals.quantiles,
        "The outcomes' places in their predicted distributions, on a normal scale. Flatter than the diagonal "
        "means too wide; ends that bend away steeply mean tails that the model does not expect.",
    ),
    Chart(
        "error_against_sigma",
        "Error against predicted σ",
        residuals.against_sigma,
        "Rows are grouped by σ. On the diagonal, σ is the size of the error; below it, σ is too large.",
    ),
    Chart(
        "rollouts",
        "Rollouts",
        planning.rollouts,
        "Recorded actions replayed through the model. Plan no further than the error stays well below that "
        "of assuming no change, and the 90% interval holds about 90%.",
    ),
    Chart(
        "free_runs",
        "Free runs over the recording",
        planning.free_runs,
        "The black line is the stretch of the recording in which the most moves. Each coloured run starts "
        "from it, and then sees only the actions. Its band should hold the black line nine times in ten.",
    ),
    Chart(
        "fans",
        "One rollout",
        planning.fans,
        "The first seed's 50% and 90% bands should hold the black line, which is what happened. Of the "
        "rollouts that move, this one goes the median distance.",
    ),
    Chart(
        "shift",
        "Data from another policy or system",
        planning.shift,
        "Rows are flagged by the members' disagreement or by the size of their errors, whichever tells them "
        "apart better. The diagonal is guessing, and the top left is perfect.",
    ),
    Chart(
        "learning_curves",
        "Learning curves",
        learning.curves,
        "The median member on all that it predicts, in a band from the lowest to the highest. A curve that "
        "is still improving at its end calls for more epochs.",
    ),
)


def draw_charts(results: Results, names: Sequence[str] | None = None) -> dict[Chart, Sheet]:
    """Those that have something to show. Panels name their dataset where there are several."""
    known = [chart.name for chart in CHARTS]
    if strange := [name for name in names or () if name not in known]:
        raise unknown("figure", strange[0], known)
    sheets = {chart: Sheet() for chart in CHARTS if names is None or chart.name in names}
    for dataset, summaries in results.items():
        scored = [each for each in series_of(summaries) if each.summary.runs]
        for chart, sheet in sheets.items():
            chart.draw(partial(sheet.panel, dataset if len(results) > 1 else ""), scored)
    return {chart: sheet for chart, sheet in sheets.items() if sheet.panels}
