"""The checks of scripts/gpu, on a GPU if there is one, and always on a stand-in for one."""

import subprocess
import sys
from pathlib import Path

import pytest
from conftest import SHORT_CALIBRATION

FOLDER = Path(__file__).parents[1] / "scripts/gpu"


def run_checks(*arguments, before=""):
    program = f"import sys; sys.path.insert(0, {str(FOLDER)!r})\n{before}\nimport check; check.main()"
    return subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True)


@pytest.mark.parametrize("option", ["--pretend", pytest.param("--no-benchmark", marks=pytest.mark.gpu)])
def test_training_evaluation_planning_and_agents_keep_to_their_device(option):
    shortening = (
        f"from unittest.mock import patch\nfor each in {[*SHORT_CALIBRATION.items()]}: patch(*each).start()"
    )
    result = run_checks(option, before=shortening)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "passed   agents learn" in result.stdout


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("torch.ones(2, device=self.device) + torch.ones(2)", "mixes"),
        ("torch.ones(2, device=self.device).numpy()", "NumPy"),
        ("torch.rand(2, device=self.device, generator=torch.Generator())", "generator"),
    ],
)
def test_the_stand_in_catches_a_planted_fault(fault, message):
    planting = f"import dynuq, torch; dynuq.DynamicsModel.predict = lambda self, *_: {fault}"
    result = run_checks("--pretend", "--only", "each_loss", before=planting)
    assert result.returncode == 1
    assert message in result.stdout.strip().splitlines()[-1]


def test_the_checks_need_only_torch_numpy_and_scipy():
    absent = "safetensors filelock rich typer gymnasium stable_baselines3 matplotlib joblib threadpoolctl"
    hide = f"sys.modules.update(dict.fromkeys({absent.split()}))"
    result = run_checks("--pretend", "--only", "planners", "agents", before=hide)
    assert result.returncode == 0, result.stdout + result.stderr
    assert [line.split()[0] for line in result.stdout.splitlines()] == ["passed", "skipped"]


def test_an_example_that_reads_a_models_results_runs_on_the_stand_in():
    """scripts/gpu/manual.py runs them all, and the manual's pages, in some minutes."""
    command = [sys.executable, FOLDER / "manual.py", "--pretend", "--only", "lqr_from_linearize"]
    assert (
        subprocess.run(command, capture_output=True, text=True).stdout == "passed   lqr_from_linearize.py\n"
    )
