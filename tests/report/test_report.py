import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from scipy import stats

from dynuq import InputError, Report
from dynuq.evaluation import Evaluation
from dynuq.evaluation.one_step.scores import Rows
from dynuq.evaluation.summary import ScoredRun, Summary, differ
from dynuq.report.figures.charts import CHARTS
from dynuq.report.markup import to_latex, to_markdown, to_text
from dynuq.report.table import score_table
from dynuq.report.words.findings import findings

ROWS = 20_000
NOISE = np.random.default_rng(0).normal(size=(ROWS, 1))
MOVING = np.arange(ROWS) % 2 == 0
NAME = r"=1+1 $\oops$ <img src=x onerror=alert(1)>|_%"


def scores(error=0.01, sigma=0.01, noise=NOISE, data="ab", claim=None):
    """Errors of size `error`, by a model that claims `sigma`."""
    residuals, rows = error * noise, len(noise)
    density = {}
    if sigma:
        claim = claim or stats.norm(0, sigma)
        density = {"variances": np.full_like(noise, sigma**2), "pit": claim.cdf(residuals)}
        density |= {"marginal_log_probs": claim.logpdf(residuals), "log_probs": claim.logpdf(residuals)[:, 0]}
    strata = {"moving": MOVING[:rows], "resting": ~MOVING[:rows]}
    each = Rows(
        noise, residuals, abs(residuals), abs(residuals[:, 0]), np.arange(rows) // 20, strata, **density
    )
    return Evaluation("object", ["x"], data, each, np.array([1e-8]))


def summary(*seeds, name="run", loss="nll", failed=0):
    history = [{"epoch": 1, "member": 0, "train_rmse": 0.1, "val_rmse": 0.1, "val_ll": 1.0}]
    config = {"loss": loss, "beta": None, "seed": 0, "calibrate": False}
    return Summary(loss, None, 1, [ScoredRun(name, config, 1, history, each) for each in seeds], failed)


def panels(name, *summaries):
    return Report({"Data": summaries}, []).figure(name).axes


def test_cells_show_spread_dashes_and_divergence():
    unit = np.sign(NOISE)
    rows = [
        summary(scores(0.006, 0.006, unit), scores(0.008, 0.008, unit)),
        summary(scores(123.4, None, unit), loss="mse"),
        summary(loss="mm", failed=2),
    ]
    table = score_table({"Data": rows})
    assert [row[2:4] for row in table.rows] == [
        ["0.00700 ± 0.00141", "3.55 ± 0.20"],
        ["123", "–"],
        ["diverged"] * 2,
    ]
    assert "2 whole seeds" in to_text(table)


def test_a_winner_is_marked_only_beyond_the_paired_error_bars():
    base, slightly_worse = summary(scores()), summary(scores(0.01002), loss="mm")
    assert base.runs[0].evaluation.intervals["rmse"][1] > slightly_worse.rmse[0]  # only pairing can tell
    table = score_table({"Data": [base, slightly_worse]})
    assert (
        "0.00996*" in to_text(table)
        and "**0.00996**" in to_markdown(table)
        and r"\textbf{0.00996}" in to_latex(table)
    )

    assert not differ(base, summary(scores(0.01002, noise=NOISE[::-1])), "rmse")
    assert not differ(base, summary(scores(0.009), scores(0.013), scores(0.0095)), "rmse")  # seeds disagree
    assert "*" not in to_text(score_table({"Data": [base, summary(scores(0.1, data="cd"), loss="mm")]}))


@pytest.mark.parametrize(
    ("sigma", "words"), [(0.01, "about right"), (0.02, "too wide"), (0.006, "too narrow")]
)
def test_findings_judge_the_intervals(sigma, words):
    assert f"One step ahead, intervals on moving transitions are {words}" in " ".join(
        findings({"Data": [summary(scores(sigma=sigma))]})["Data"]
    )


def test_a_lead_from_smaller_errors_alone_is_all_reduction():
    rows = [summary(scores(0.01, 0.01)), summary(scores(0.02, 0.02), loss="mm")]
    lead = "NLL leads MM by 0.69 nats of LL. Of that, the size of its errors gives 0.69, and its"
    assert f"{lead} uncertainty 0.00." in findings({"Data": rows})["Data"]
    widths = [bar.get_width() for bar in panels("decomposition", *rows)[1].patches]
    assert widths == pytest.approx([np.log(2), 0, 0, 0], abs=1e-9)


def test_residual_figure_holds_every_error_and_marks_the_rmse():
    (axes,) = panels("residuals", summary(scores()))
    shares, edges, _ = axes.patches[0].get_data()
    assert axes.get_xscale() == "log" and axes.lines[0].get_xdata()[0] == scores().rmse
    assert shares.sum() == pytest.approx(1) and edges[shares.argmax()] == pytest.approx(0.01, rel=0.4)


def test_an_honest_model_lies_on_each_figures_guide():
    honest = summary(scores())
    (axes,) = panels("standardised_residuals", honest)
    density, normal = axes.patches[0].get_data().values, axes.lines[0].get_ydata()
    np.testing.assert_allclose(density, (normal[1:] + normal[:-1]) / 2, atol=0.04)
    for name, line, tolerance in (("reliability", 1, 0.01), ("qq", 1, 0.3), ("error_against_sigma", 0, 2e-4)):
        np.testing.assert_allclose(*panels(name, honest)[0].lines[line].get_data(), atol=tolerance)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:overflow")
def test_degenerate_runs_still_give_a_report(tmp_path):
    rows = [
        summary(scores(1.0, 1e-160)),
        summary(scores(0.0, noise=np.zeros((2, 1))), name="b"),
        summary(failed=1),
    ]
    with np.errstate(all="ignore"):
        Report({"Data": rows}, [row.to_json() for row in rows]).save(tmp_path)
    assert json.loads((tmp_path / "table.json").read_text())[0]["ll"] is None
    assert next(csv.DictReader((tmp_path / "table.csv").read_text().splitlines()))["ll"] == ""


@pytest.mark.parametrize(("chosen", "drawn"), [("none", []), ("qq, shift", ["qq.png"])])
def test_the_environment_chooses_the_figures(tmp_path, monkeypatch, chosen, drawn):
    monkeypatch.setenv("DYNUQ_FIGURES", chosen)
    Report({"Data": [summary(scores(noise=NOISE[:200]))]}, []).save(tmp_path)
    assert sorted(path.name for path in tmp_path.glob("*.png")) == drawn


def test_a_misspelt_figure_is_refused(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'rollouts'"):
        Report({"Data": [summary(scores())]}, []).save(tmp_path, figures=["rollout"])


def test_a_name_stays_text_in_a_terminal():
    assert "[red]a :smile:" in to_text(
        score_table({"Data": [summary(scores(), name="[red]a :smile:")]}, True)
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory, quick_fit, slide):
    """A report with every figure, in which the data, a run and a column all have an awkward name."""
    slide = slide.replace(task=replace(slide.task, observation_names=["a", "b", NAME, "d"]))
    named = quick_fit(slide[1200:], members=3)
    runs = [ScoredRun.measure(name, named, slide[:900], slide[900:1200], "state") for name in (NAME, "other")]
    results, path = (
        {NAME: [Summary("beta-nll", 0.5, 3, [run]) for run in runs]},
        tmp_path_factory.mktemp("report"),
    )
    Report(results, [run.to_json() for run in runs], with_runs=True).save(path)
    return path


@pytest.mark.slow
def test_names_stay_text_in_every_format(folder):
    for stem in ("table", "details"):
        markdown, latex = ((folder / f"{stem}.{kind}").read_text("utf-8") for kind in ("md", "tex"))
        assert r"=1+1 \$\\oops\$ \<img src=x onerror=alert(1)\>\|\_%" in markdown
        assert r"=1+1 \$\textbackslash{}oops\$ \textless{}img" in latex and latex.isascii()
    row = next(csv.DictReader((folder / "table.csv").read_text("utf-8").splitlines()))
    assert row["run"] == f"'{NAME}" and 0 < float(row["coverage.0.5"]) < 1
    assert json.loads((folder / "table.json").read_text("utf-8"))[0]["run"] == NAME


@pytest.mark.slow
def test_every_figure_is_saved_as_png_and_pdf(folder):
    for chart in CHARTS:
        assert (folder / f"{chart.name}.png").read_bytes().startswith(b"\x89PNG")
        assert (folder / f"{chart.name}.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.slow
@pytest.mark.parametrize("width", [1280, 360])
def test_the_page_stands_alone_and_fits_the_screen(folder, width):
    if not (
        chromium := next(
            filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
        )
    ):
        pytest.skip("needs Chromium on PATH")
    address, events = (folder / "report.html").as_uri(), []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        page = browser.new_page(viewport={"width": width, "height": 800})
        for kind in ("console", "pageerror", "dialog"):
            page.on(kind, lambda event: events.append(str(event)))
        page.on("request", lambda request: events.append(request.url))
        page.goto(address)
        images = page.evaluate("[...document.images].map(image => [image.naturalWidth, image.width])")
        assert events == [address] and page.evaluate("document.documentElement.scrollWidth") <= width
        assert len(images) > len(CHARTS) and all(natural > shown >= 280 for natural, shown in images)
        assert page.inner_text("h1") == page.inner_text("tbody td") == NAME
