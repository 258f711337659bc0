"""The checks of scripts/gpu, on a GPU if there is one, and always on a stand-in for one."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

FOLDER = Path(__file__).parents[1] / "scripts/gpu"


def run_checks(*arguments, before=""):
    program = f"import sys; sys.path.insert(0, {str(FOLDER)!r})\n{before}\nimport check; check.main()"
    return subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True)


@pytest.mark.parametrize("option", ["--pretend", pytest.param("--no-benchmark", marks=pytest.mark.gpu)])
def test_training_evaluation_planning_and_agents_keep_to_their_device(option):
    shortening = "from shortened import short_trainings; (short := short_trainings()).__enter__()"
    result = run_checks(option, before=shortening)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "passed   agents learn" in result.stdout


def test_the_stand_in_catches_planted_faults():
    program = f"""import sys, torch, pytest
sys.path.insert(0, {str(FOLDER)!r})
from pretend import pretending
with pretending() as gpu:
    with pytest.raises(Exception, match="mixes"):
        torch.ones(2, device=gpu) + torch.ones(2)
    with pytest.raises(Exception, match="NumPy"):
        torch.ones(2, device=gpu).numpy()
    with pytest.raises(Exception, match="generator"):
        torch.rand(2, device=gpu, generator=torch.Generator())
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_a_failing_check_fails_the_command():
    planting = "import dynuq; dynuq.DynamicsModel.predict = None"
    assert run_checks("--pretend", "--only", "each_loss", before=planting).returncode == 1


def test_the_checks_need_no_simulator_and_no_file_libraries():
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
