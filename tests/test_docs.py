"""Every example in the README and the docs runs, at a small size."""

import pkgutil
import re
import shlex
import subprocess
import sys
from ctypes.util import find_library
from importlib import import_module
from inspect import ismodule
from itertools import pairwise
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from conftest import ROOT, examples, write_minari

import dynuq
from dynuq.training.config.settings import SETTINGS

README = ROOT / "README.md"
PAGES = [
    README,
    *(
        ROOT / link
        for link in re.findall(r"^\| \[.*?\]\((docs/[-\w]*\.md)\)", README.read_text("utf-8"), re.MULTILINE)
    ),
]
SMALLER = {"--transitions": "600", "--episodes": "1", "--steps": "205", "--seeds": "1", "--jobs": "1"}


@pytest.fixture
def short(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts/gpu")
    with import_module("shortened").shortened():
        yield


@pytest.mark.slow
@pytest.mark.usefixtures("short")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page, "python")], ids=lambda page: page.name
)
def test_a_pages_python_runs_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "docs"}
    for example in examples(page, "python"):
        exec(compile(example, page.name, "exec"), names)
    assert "dynuq" in names


@pytest.mark.slow
@pytest.mark.usefixtures("short")
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_commands_run_in_the_order_of_the_pages(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    write_minari(gym.make("CartPole-v1"), "D4RL/door/human-v2")
    header, rng = "time,pos_meas1,vel_meas1,tau_con1", np.random.default_rng(0)
    log = np.c_[np.arange(900), rng.normal(size=(900, 3)).cumsum(0)]
    np.savetxt("trajectory_00.csv", log, delimiter=",", header=header)

    (grid,) = examples(ROOT / "docs/sweeps.md", "toml")
    Path("grid.toml").write_text(grid)
    Path("agent.toml").write_text(*examples(ROOT / "docs/learning.md", "toml"))
    Path("pets.toml").write_text(
        "[planner]\nhorizon = 2\n[planner.optimizer]\niterations = 1\n[model]\nepochs = 1"
    )
    Path("mbpo.toml").write_text("[agent]\nlearning_starts = 203\nrollouts = 10\n[model]\nepochs = 1")

    blocks = (block for page in PAGES for block in examples(page, "sh"))
    lines = [line for block in blocks for line in block.splitlines() if line.startswith("dynuq ")]
    for line in dict.fromkeys(lines):
        words = shlex.split(line, comments=True)
        words = [SMALLER.get(before, word) for before, word in pairwise(words)]
        words += ["--overwrite"] * ("--out" in words) + ["--episodes", "1"] * (words[0] == "learn")
        words += ["--jobs", "1"] * (words[0] in ("sweep", "learn"))
        words += ["--horizon", "2"] * (words[0] == "control")
        words += ["--updates", "5", "--episodes", "1"] * (words[0] == "offline")
        quick = "mbpo.toml" if "mbpo" in words else "pets.toml"
        words += ["--config", quick] * (words[0] == "learn" and "--config" not in words)
        if "--video" not in words:
            result = cli("", *words)
            assert result.status == 0, f"{line}\n{result.err}"
        elif find_library("OSMesa"):  # MuJoCo chooses its renderer when it is imported
            subprocess.run([sys.executable, "-m", "dynuq", *words], check=True)
    assert len(lines) > 15


def test_every_setting_is_documented():
    text = (ROOT / "docs/training.md").read_text("utf-8")
    assert [name for name in SETTINGS if f"`{name}`" not in text] == []


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    links = [
        page.parent / link
        for page in PAGES
        for link in re.findall(r"\]\(([-\w./]+)[#)]", page.read_text("utf-8"))
    ]
    assert links and [link for link in links if not link.exists()] == []
    assert {*PAGES[1:]} == {*ROOT.glob("docs/*.md")}


def test_the_reference_has_every_public_name():
    listed = re.findall(r"^::: (.*)", (ROOT / "docs/api.md").read_text("utf-8"), re.MULTILINE)
    modules = [dynuq, *(each for name in dynuq.__all__ if ismodule(each := getattr(dynuq, name)))]
    named = (getattr(module, name) for module in modules for name in module.__all__)
    public = {each for each in named if not ismodule(each)} - {dynuq.__version__}
    assert {pkgutil.resolve_name(name) for name in listed} == public
