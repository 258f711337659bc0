import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

ROOT = Path(__file__).parents[1]

IMPORT_ALL = """
import importlib, pkgutil, dynuq
for module in pkgutil.walk_packages(dynuq.__path__, "dynuq."):
    print(importlib.import_module(module.name).__file__)
"""


@pytest.mark.slow
def test_every_module_imports_from_the_wheel_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    source.mkdir()
    for name in ("dynuq", "envs", "collectors"):
        shutil.copytree(ROOT / name, source / name, symlinks=True)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, source],
        check=True,
        capture_output=True,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    shutil.rmtree(source)

    environment = os.environ | {"PYTHONPATH": str(site)}
    imported = subprocess.check_output(
        [sys.executable, "-c", IMPORT_ALL], cwd=tmp_path, env=environment, text=True
    )
    sources = [path.relative_to(ROOT / "dynuq") for path in (ROOT / "dynuq").rglob("*.py")]
    sources += [
        path.relative_to(ROOT) for folder in ("envs", "collectors") for path in (ROOT / folder).glob("*.py")
    ]
    assert {*imported.split()} == {
        str(site / "dynuq" / path) for path in sources if path != Path("__init__.py")
    }
    assert [path.name for path in site.iterdir() if path.suffix != ".dist-info"] == ["dynuq"]
    assert (site / "dynuq/py.typed").exists()


def test_the_minimum_constraints_are_the_declared_minimums():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = project["optional-dependencies"]
    declared = map(Requirement, [*project["dependencies"], *extras["data"], *extras["export"]])
    least = {
        each.name: Version(bound.version)
        for each in declared
        for bound in each.specifier
        if bound.operator == ">="
    }
    pinned = re.findall(r"(?m)^([-\w]+)==(.*)", (ROOT / "constraints-minimum.txt").read_text("utf-8"))
    assert {name: Version(version) for name, version in pinned} == least
