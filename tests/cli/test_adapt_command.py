from pathlib import Path

import gymnasium as gym
import pytest

import dynuq

pytestmark = pytest.mark.slow

SEARCH = "--episodes 1 --horizon 2 --candidates 16 --iterations 1"


def pendulum(mass, rows, seed):
    env = gym.make("Pendulum-v1")
    env.unwrapped.m = mass
    return dynuq.collect(env, rows, seed=seed)


@pytest.fixture(scope="module")
def light(quick_fit, tmp_path_factory):
    """A run of a pendulum with half the usual mass, beside data of the usual one."""
    folder, val = tmp_path_factory.mktemp("light"), pendulum(0.5, 600, 1)
    dynuq.save_run(folder / "run", quick_fit(pendulum(0.5, 1600, 0), val, width=32, epochs=60), val=val)
    pendulum(1, 100, 2).save(folder / "recent.npz")
    pendulum(1, 200, 3).save(folder / "test.npz")
    return folder


def test_the_adapted_run_is_a_run_like_any_other(cli, light):
    found = cli(f"adapt {light}/run {light}/recent.npz --test {light}/test.npz --out new --json").json
    assert found["gains"] == {"torque": pytest.approx(0.5, abs=0.05)}
    assert found["after"]["rmse"] < found["before"]["rmse"] / 3
    assert cli("evaluate new --horizon 2 --json").json[0]["rmse"] == pytest.approx(found["after"]["rmse"])
    assert cli("inspect new --json").json["adapted"]
    assert "torque acts 0." in cli(f"adapt new {light}/test.npz --out again.safetensors").out
    assert cli(f"adapt new {light}/test.npz --out new").status == 2


def test_too_few_rows_leave_no_run(cli, light):
    pendulum(1, 5, 2).save("few.npz")
    result = cli(f"adapt {light}/run few.npz --out new")
    assert (result.status, "Record more" in result.err) == (2, True)
    assert not Path("new/model.safetensors").exists()


def test_control_notices_and_adapts_within_an_episode(cli, light):
    alarm, *_ = cli(f"control Pendulum-v1 --model {light}/run --adapt {SEARCH} --json").json["alarms"]
    assert alarm["columns"][0] == "angular_velocity"
    assert alarm["step"] <= alarm["adapted"] < 60


def test_control_asks_for_validation_data_if_none_is_recorded(cli, light):
    dynuq.load_run(light / "run").save("alone.safetensors")
    assert "--val FILE" in cli("control Pendulum-v1 --model alone.safetensors --adapt").err
    assert "Add --adapt" in cli(f"control Pendulum-v1 --model alone.safetensors --val {light}/test.npz").err
