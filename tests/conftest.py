import json
import sys
from typing import NamedTuple

import pytest
import torch
from hypothesis import settings

import dynuq
from dynuq.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def slide():
    return dynuq.collect("ObjectSlide", 3000, policy="expert")


@pytest.fixture(scope="session")
def fetch():
    return dynuq.collect("FetchPickAndPlace", 600, policy="expert")


@pytest.fixture(scope="session")
def quick_fit():
    def fit(*data, **options):
        small = {"epochs": 3, "members": 2, "width": 16, "device": "cpu", "precision": "fp32"}
        return dynuq.fit(*data, progress=False, **small | options)

    return fit


@pytest.fixture(scope="session")
def model(slide, quick_fit):
    return quick_fit(slide, epochs=10, members=3)


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command line in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(line, *more):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([*line.split(), *more])
        return Result(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def pole():
    return dynuq.collect("InvertedPendulum-v5", 3000)


@pytest.fixture(scope="session")
def pole_model(pole, quick_fit):
    return quick_fit(pole, epochs=40, width=32, members=3)
