"""Python does what the commands do, and gets the same numbers."""

import json
from pathlib import Path

import pytest
from matplotlib.figure import Figure

import dynuq
from dynuq import InputError, losses
from dynuq.report.records import to_json

SMALL = {"epochs": 2, "members": 2, "width": 8}


@pytest.fixture(scope="module")
def parts(slide):
    return slide.split((70, 15, 15))


def gentle(mean, variance, target):
    return losses.beta_nll(mean, variance, target, 0.1)


@pytest.mark.slow
def test_compare_gives_the_commands_numbers(cli, slide, parts, monkeypatch):
    monkeypatch.setenv("DYNUQ_FIGURES", "none")
    slide.save("data.npz")
    theirs = cli(
        "compare data.npz --out out --losses nll,mm --seeds 2 --epochs 2 --members 2 --width 8 --json"
    ).json
    report = dynuq.compare(*parts, losses=["nll", losses.moment_matching], seeds=2, progress=False, **SMALL)
    scores = ("loss", "rmse", "ll", "ll_std", "coverage", "intervals")
    assert [[each[name] for name in scores] for each in json.loads(to_json(report.records))] == [
        [each[name] for name in scores] for each in theirs
    ]
    assert dynuq.evaluate(report.models["mm"][1], parts[2]).ll == theirs[1]["runs"][1]["ll"]


def test_a_function_has_its_name_in_the_table(parts):
    assert "\ngentle " in str(dynuq.compare(*parts, losses=[gentle], seeds=1, progress=False, **SMALL))
    with pytest.raises(InputError, match="a __name__ of its own"):
        dynuq.compare(*parts, losses=[lambda *given: gentle(*given), lambda *given: -gentle(*given)])


def test_a_saved_run_is_one_for_the_commands(cli, parts, quick_fit):
    train, val, test = parts
    model = quick_fit(train, val, loss=gentle)
    dynuq.save_run("run", model, val=val, test=test)
    assert cli("evaluate run --json").json[0]["ll"] == dynuq.make_report(model, test).records[0]["ll"]
    assert cli("calibrate run --out better").status == 0
    assert dynuq.load_run("run").history == model.history
    assert f'loss = "{__name__}:gentle"' in Path("run/config.toml").read_text()
    with pytest.raises(InputError, match="already exists"):
        dynuq.save_run("run", model)


@pytest.mark.slow
def test_a_report_gives_its_figures_and_writes_its_page(parts, quick_fit, tmp_path):
    train, val, test = parts
    still = dynuq.from_function(lambda obs, action: (0 * obs, None), train, name="<b>no change")
    report = dynuq.make_report(
        {"ours": [quick_fit(train, val, seed=seed) for seed in (0, 1)], "still": still}, test
    )
    figure = report.figure("reliability")
    assert isinstance(figure, Figure)
    assert [text.get_text() for text in figure.axes[0].get_legend().texts] == ["ours"]
    assert figure._repr_png_().startswith(b"\x89PNG")
    page = report.save(tmp_path / "report").read_text()
    assert ("&lt;b&gt;no change" in page, "<b>no" in page) == (True, False)
    assert {path.stem for path in (tmp_path / "report").glob("*.png")} == report.figures().keys()
    with pytest.raises(InputError, match="Did you mean 'reliability'"):
        report.figure("reliabilty")
