"""The C file, compiled by gcc, against the model and autograd."""

import ctypes
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
import torch
from conftest import ROOT, examples
from hypothesis import given, strategies as st

import dynuq
from dynuq.models.export.c_file import c_prefix

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")]

NAMES = ['angle "θ" */ #error \\', "speed??/ %s {0}"]
GCC = ["gcc", "-std=c99", "-pedantic-errors"]


def spinning(seed):
    """A wheel whose angle passes ±π again and again."""
    rng = np.random.default_rng(seed)
    actions, states = rng.uniform(-1, 1, (40, 12, 1)), [rng.uniform(-3, 3, (12, 2))]
    for action in actions:
        angle, speed = states[-1].T
        speed = speed + 0.2 * (action[:, 0] - np.sin(angle)) + rng.normal(0, 0.01, 12)
        states.append(np.c_[(angle + 0.2 * speed + np.pi) % (2 * np.pi) - np.pi, speed])
    rows = (np.swapaxes(each, 0, 1).reshape(480, -1) for each in (states[:-1], actions, states[1:]))
    task = dynuq.Task("Wheel", angles=[0], observation_names=NAMES)
    return dynuq.Transitions(*rows, timeouts=np.arange(480) % 40 == 39, task=task, step_seconds=0.2)


@pytest.fixture(scope="module")
def wheel(quick_fit, tmp_path_factory):
    model = quick_fit(spinning(0), history=2, linear=True, activation="silu", calibrate=True, effort=0.05)
    folder = tmp_path_factory.mktemp("c")
    model.export(folder / "wheel.c")
    subprocess.run([*GCC, "-shared", "-fPIC", "wheel.c", "-o", "wheel.so", "-lm"], cwd=folder, check=True)
    return model, ctypes.CDLL(str(folder / "wheel.so"))


def call(library, name, obs, action, *shapes):
    results = [np.full(shape, np.nan) for shape in shapes]
    work = np.empty(ctypes.c_int.in_dll(library, "wheel_work_size").value)
    assert getattr(library, name)(*(each.ctypes for each in (obs, action, *results, work))) == 0
    return results


def test_it_equals_a_model_with_angles_a_history_and_a_linear_path(wheel):
    (model, library), data = wheel, spinning(1)
    obs, actions = model.observations(data).numpy(), data.actions
    after, variance = zip(
        *(call(library, "wheel_step", *row, 8, 2) for row in zip(obs, actions, strict=True)), strict=True
    )
    assert (np.abs(np.array(after)[:, 0] - obs[:, 0]) > 5).sum() > 5  # these wrap around
    np.testing.assert_allclose(after, model.step(obs, actions, noise=False), rtol=0, atol=1e-6)
    np.testing.assert_allclose(variance, model.predict(obs, actions).variance, rtol=1e-4)


@pytest.mark.parametrize("row", [0, 17, 222])
def test_its_jacobians_are_autograds(wheel, row):
    (model, library), data = wheel, spinning(1)
    obs, action = model.observations(data)[row], torch.tensor(data.actions[row])
    found = call(library, "wheel_jacobians", obs.numpy(), action.numpy(), (8, 8), (8, 1), (2, 8), (2, 1))
    expected = torch.autograd.functional.jacobian(
        lambda *both: (model.step(*both, noise=False), model.predict(*both).variance), (obs, action)
    )
    for ours, theirs in zip(found, sum(expected, ()), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * theirs.abs().max().item())


def test_it_says_its_time_step(wheel):
    assert ctypes.c_double.in_dll(wheel[1], "wheel_step_seconds").value == 0.2


def test_column_names_stay_text(wheel):
    text = ctypes.string_at(ctypes.addressof(ctypes.c_char.in_dll(wheel[1], "wheel_metadata")))
    assert json.loads(text)["observation_names"] == NAMES


@given(st.text("aZ09_- .é*/"))
def test_any_file_name_gives_names_that_c_and_casadi_take(stem):
    assert re.fullmatch("[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*", c_prefix(stem))


def test_the_manuals_program_links_beside_a_model_without_actions(cli, quick_fit):
    model = quick_fit(dynuq.collect("Pendulum-v1", 400))
    model.save("pendulum.safetensors")
    assert cli("export pendulum.safetensors --out pendulum.c --json").json["functions"][0] == "pendulum_step"
    assert "--overwrite" in cli("export pendulum.safetensors --out pendulum.c").err
    quick_fit(spinning(0).replace(actions=None)).export("2nd model.c")
    (program,) = examples(ROOT / "docs/deploying.md", "c")
    subprocess.run(
        [*GCC, "pendulum.c", "2nd model.c", "-xc", "-", "-lm"], input=program, text=True, check=True
    )
    printed = subprocess.run(["./a.out"], capture_output=True, text=True, check=True).stdout
    obs, action = [1.0, 0.0, 0.0], [0.5]
    expected = model.step(obs, action, noise=False)[2], model.linearize(obs, action)[1].mean(0)[2, 0]
    assert [*map(float, re.findall(r"-?\d+\.\d+", printed))] == pytest.approx(
        [*map(float, expected)], abs=1e-5
    )
