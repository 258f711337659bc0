import csv
import json

import numpy as np
import pytest

from dynuq.evaluation import Evaluation
from dynuq.evaluation.summary import ScoredRun, Summary
from dynuq.report import figures
from dynuq.report.folder import write_report
from dynuq.report.markup import to_text
from dynuq.report.table import score_table


def summary(name="run", scores=((0.0064, 9.0),), loss="nll", failed=0, residuals=None):
    residuals = np.random.default_rng(0).normal(0, 0.01, (20_000, 1)) if residuals is None else residuals
    history = [{"epoch": 1, "member": 0, "val_rmse": 0.1, "val_ll": 1.0}]
    config, variances = {"loss": loss, "beta": None, "seed": 0}, np.full_like(residuals, 1e-4)
    runs = [
        ScoredRun(
            name,
            config,
            1,
            history,
            Evaluation(rmse, ll, len(residuals), "object", ["x"], 1, 1e-8, residuals, variances),
        )
        for rmse, ll in scores
    ]
    return Summary(loss, None, 1, runs, failed)


def test_cells_show_spread_dashes_and_divergence():
    rows = [
        summary(scores=[(0.006, 9.0), (0.008, 10.0)]),
        summary(scores=[(123.4, None)], loss="mse"),
        summary(scores=[], loss="mm", failed=2),
    ]
    table = score_table({"Data": rows})
    assert [row[2:4] for row in table.rows] == [
        ["0.00700 ± 0.00141", "9.50 ± 0.71"],
        ["123", "–"],
        ["diverged"] * 2,
    ]
    assert "2 whole seeds" in to_text(table)


def test_names_stay_text_and_undefined_numbers_are_null(tmp_path):
    name = r"=1+1 $\oops$ <b>|_%"
    results = {name: [summary(name, [(1.0, -np.inf)]), summary("other", residuals=np.zeros((5, 1)))]}
    records = [run.to_json() for row in results[name] for run in row.runs]
    write_report(tmp_path, results, score_table(results, with_runs=True), records)
    markdown, latex, sheet, data = (
        (tmp_path / f"table.{kind}").read_text("utf-8") for kind in ("md", "tex", "csv", "json")
    )
    assert r"=1+1 \$\\oops\$ \<b\>\|\_%" in markdown
    assert (
        r"=1+1 \$\textbackslash{}oops\$ \textless{}b\textgreater{}\textbar{}\_\%" in latex and latex.isascii()
    )
    assert next(csv.DictReader(sheet.splitlines())).items() >= {"run": f"'{name}", "ll": ""}.items()
    assert json.loads(data)[0].items() >= {"run": name, "ll": None}.items()


def test_residual_figure_holds_every_error_and_marks_the_rmse():
    (axes,) = figures.residual_figure({"Data": [summary()]}).axes
    shares, edges, _ = axes.patches[0].get_data()
    assert axes.get_xscale() == "log" and axes.lines[0].get_xdata()[0] == 0.0064
    assert shares.sum() == pytest.approx(1) and edges[shares.argmax()] == pytest.approx(0.01, rel=0.4)


def test_honest_residuals_lie_on_the_normal_curve():
    (axes,) = figures.standardised_figure({"Data": [summary()]}).axes
    density, normal = axes.patches[0].get_data().values, axes.lines[0].get_ydata()
    np.testing.assert_allclose(density, (normal[1:] + normal[:-1]) / 2, atol=0.04)
