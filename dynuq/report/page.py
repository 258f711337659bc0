"""The report as one HTML file that needs nothing else."""

from base64 import b64encode
from collections.abc import Mapping, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from dynuq._version import __version__
from dynuq.report.figures import Chart
from dynuq.report.table import Best, Table


def to_html(
    table: Table,
    verdicts: Mapping[str, Sequence[str]],
    findings: Mapping[str, Sequence[str]],
    details: Sequence[Table],
    charts: Sequence[tuple[Chart, Sequence[tuple[str, bytes]]]],
) -> str:
    """Each chart comes with its panels' titles and PNGs."""
    templates = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    templates.filters["base64"] = lambda content: b64encode(content).decode()
    templates.tests["best"] = lambda cell: isinstance(cell, Best)
    return templates.get_template("page.html").render(
        headline=table,
        verdicts=verdicts,
        findings=findings,
        details=details,
        charts=charts,
        version=__version__,
    )
