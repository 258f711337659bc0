"""Every script of the papers runs at its tiny size, and a second run trains nothing."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from dynuq._support.devices import threads
from dynuq.training.engine.fast.backend import FastBackend

ROOT = Path(__file__).parents[1]
SCRIPTS = ROOT / "scripts/paper"
RESULTS = {
    "table2": ["table2-ObjectSlide.md", "table2-FetchPickAndPlace.md", "figure6.png"],
    "sine": ["figure1.md", "figure1.png", "figure3.png"],
    "sine_diagnostics": ["figures4-5.md", "figures4-5.png"],
    "sine_grid": ["figures7-S1.md", "figures7-S1.png"],
    "heteroscedastic": ["figure8.md", "figure8.png"],
    "sensitivity": ["figure9.md", "figure9-ObjectSlide.png", "figure9-FetchPickAndPlace.png"],
    "uci": ["table1.md", "tableS1.md"],
    "regularisation": ["regularisation.md", "regularisation.png"],
    "propositions": ["propositions.md", "quantification-figure1.png"],
    "known_errors": ["quantification-figures2-4.md", "quantification-figures2-4.png"],
}


@pytest.fixture(autouse=True)
def _importable(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    with threads(torch.get_num_threads()):  # the scripts choose their own
        yield


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With random rows in the layout of the UCI set `energy`."""
    folder, rng = tmp_path_factory.mktemp("paper"), np.random.default_rng(0)
    (files := folder / "energy/data").mkdir(parents=True)
    np.savetxt(files / "data.txt", rng.normal(size=(40, 5)))
    lists = {"n_splits": [2], "index_features": range(3), "index_target": [4, 3]}
    for split in range(2):
        lists[f"index_test_{split}"], lists[f"index_train_{split}"] = np.split(rng.permutation(40), [4])
    for name, numbers in lists.items():
        np.savetxt(files / f"{name}.txt", numbers, "%d")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("name", RESULTS)
def test_a_script_writes_its_results_and_resumes(name, folder, monkeypatch):
    def run():
        runpy.run_path(str(SCRIPTS / f"{name}.py"), run_name="__main__")
        return {each: (folder / "tiny" / each).read_bytes() for each in RESULTS[name]}

    data = [str(folder), "--only", "energy"] * (name in ("uci", "regularisation"))
    monkeypatch.setattr(sys, "argv", [name, *data, "--budget", "tiny", "--jobs", "1", "--out", str(folder)])
    first = run()
    tables = b"".join(text for each, text in first.items() if each.endswith(".md"))
    assert re.search(rb"\d\.\d", tables) and b"nan" not in tables
    monkeypatch.setattr(FastBackend, "train", lambda *given, **more: pytest.fail("it trained"))
    assert run() == first


def test_every_script_is_tested_and_documented():
    scripts = {path.stem for path in SCRIPTS.glob("*.py") if "__main__" in path.read_text("utf-8")}
    page = (ROOT / "docs/papers.md").read_text("utf-8")
    assert scripts == {*RESULTS} == {*re.findall(r"`(\w+)\.py", page)}


def test_agreement_is_within_two_standard_errors_or_rounding():
    from uci import agrees

    ours = np.tile([-1.0, 1.0], 10)  # with the paper's deviation of 1, two standard errors are 0.64
    assert [agrees(ours, f"{mean} ± 1.00") for mean in (0.63, -0.63, 0.65)] == [True, True, False]
    assert [agrees(np.full(20, mean), "0.08 ± 0.00") for mean in (0.084, 0.086)] == [True, False]


def test_the_closed_form_entropy_is_scipys():
    from propositions import entropy, inverse_gamma
    from scipy import stats

    alpha, beta = inverse_gamma(2.0, np.array([0.1, 5.0]))
    assert np.array(stats.invgamma(alpha, scale=beta).stats()) == pytest.approx(np.array([[2, 2], [0.1, 5]]))
    assert entropy(alpha, beta) == pytest.approx(stats.t(2 * alpha, scale=(beta / alpha) ** 0.5).entropy())
