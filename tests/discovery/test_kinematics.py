"""Rotations, rates and boxes are found from the rows alone."""

from pathlib import Path

import mujoco
import numpy as np
import pytest
from conftest import spinning
from hypothesis import given, settings, strategies as st
from scipy.signal import lfilter

import dynuq
from dynuq import Physics, Task, Transitions, discover

CUBE = Path(__file__).parents[3] / "shared/data/cube_tosses.npz"
BRICK = """<mujoco><worldbody><geom type="plane" size="9 9 1" pos="0 0 0.5"/>
<body><freejoint/><geom type="box" size="0.1 0.13 0.16"/></body></worldbody></mujoco>"""


def seen_as(data, sensor):
    return data.replace(
        observations=sensor(data.observations), next_observations=sensor(data.next_observations)
    )


def log(*columns):
    states = np.column_stack(columns)
    return Transitions(states[:-1], None, states[1:])


@pytest.fixture(scope="module")
def wandering():
    """A speed, and its integral over steps of 0.1 s."""
    speed = np.convolve(np.random.default_rng(0).normal(size=739), np.ones(40) / 3, "valid")
    return speed, 0.1 * speed.cumsum()


@settings(max_examples=8)
@given(st.permutations(range(8)), st.booleans())
def test_a_quaternions_w_and_its_rates_are_found_in_any_order_of_the_columns(order, in_world):
    task, place = discover(seen_as(spinning(in_world=in_world), lambda obs: obs[:, order])), order.index
    ((w, *others),) = task.quaternions
    assert w == place(0)
    assert {*others} == {place(1), place(2), place(3)}
    assert task.physics.rates == {place(k): {place(k + 3): pytest.approx(0.1, rel=0.01)} for k in (1, 2, 3)}


@pytest.mark.parametrize(("in_world", "world_rates"), [(False, ()), (True, (0,))])
def test_the_frame_of_a_stated_quaternions_rates_is_found(in_world, world_rates):
    data = spinning(in_world=in_world).replace(task=Task("Top", quaternions=[(0, 1, 2, 3)]))
    assert discover(data).physics.world_rates == world_rates


def test_a_quaternion_is_found_in_a_rounded_log_that_keeps_w_positive():
    data = seen_as(spinning(), lambda obs: np.c_[obs[:, :4] * np.sign(obs[:, :1]), obs[:, 4:]].round(3))
    assert not data.bad_readings()
    task = discover(data)
    assert task.quaternions == ((0, 1, 2, 3),)
    assert task.physics.rates.keys() == {1, 2, 3}


def test_the_tip_of_an_arm_is_a_pair_with_a_radius_and_follows_both_joints(wandering):
    speed, angle = wandering
    other = np.roll(speed, 300)
    total = angle - 0.1 * other.cumsum()
    task = discover(log(speed, 0.3 * np.sin(total), other, 0.3 * np.cos(total)))
    ((sine, cosine),) = task.sine_pairs
    assert {sine, cosine} == {1, 3}
    assert task.radii == {sine: pytest.approx(0.3)}
    sign = 1 if sine == 1 else -1
    assert task.physics.rates == {sine: pytest.approx({0: 0.1 * sign, 2: -0.1 * sign})}


@pytest.mark.parametrize(
    "columns",
    [
        lambda x: (np.sin(x), 1.1 * np.cos(x)),
        lambda x: (np.sin(x) > 0, np.sin(x) <= 0),
        lambda x: (1000 + np.sin(x), 1000 - np.sin(x)),
        lambda x: 0.5 + 0.001 * np.sin([x, 2 * x, 3 * x, 5 * x]),
    ],
    ids=["an ellipse", "two switches", "a line", "four columns near a half"],
)
def test_no_rotation_is_found_in(columns, wandering):
    assert not discover(log(*(1.0 * each for each in columns(wandering[1])))).rotation_columns


def test_an_integral_is_found_only_if_it_holds_in_all_rows(wandering):
    speed, position = wandering
    assert discover(log(speed, position)).physics.rates == {1: pytest.approx({0: 0.1})}
    reversing = 0.1 * (speed * np.sign(350.5 - np.arange(700))).cumsum()
    assert not discover(log(speed, reversing)).physics.rates


@pytest.mark.parametrize(("memory", "is_kept"), [(0.97, True), (0.85, False)])
def test_a_speed_that_changes_much_within_a_step_is_left_to_the_network(memory, is_kept):
    speed = lfilter([1], [1, -memory], np.random.default_rng(0).normal(size=3000))
    assert (1 in discover(log(speed, 0.1 * speed.cumsum())).physics.rates) == is_kept


def test_a_body_that_rests_is_not_set_in_motion_by_a_noisy_rate(wandering):
    speed = wandering[0] * (wandering[0] > 0)
    noisy = speed + np.random.default_rng(0).normal(0, 0.01, 700)
    assert not discover(log(noisy, 0.1 * speed.cumsum())).physics.rates


def test_a_false_rate_is_dropped(wandering, quick_fit):
    task = Task("Cart", physics=Physics(rates={1: {0: -0.1}}))
    with pytest.warns(dynuq.errors.DataWarning, match="column 1 does not follow"):
        assert not quick_fit(log(*wandering), task=task).features.physics.rates


def test_mujocos_brick_is_found_with_its_columns_reversed_and_its_height_counted_downward():
    model, rng, parts = mujoco.MjModel.from_xml_string(BRICK), np.random.default_rng(0), []
    for _ in range(60):
        data, states = mujoco.MjData(model), []
        data.qpos[2:], data.qvel[:] = [0.9, *rng.normal(size=4)], rng.normal(size=6)
        for _ in range(40):
            mujoco.mj_step(model, data, 10)
            states.append(np.r_[data.qpos, data.qvel])
        parts.append(log(np.array(states) * np.where(np.arange(13) == 2, -1, 1)))
    (box,) = discover(seen_as(Transitions.join(parts), lambda obs: obs[:, ::-1])).physics.boxes
    assert (box.quaternion[0], box.height, box.quaternion[1 + box.up]) == (9, 10, 6)
    sizes = dict(zip(box.quaternion[1:], box.half_sizes, strict=True))
    assert sizes == pytest.approx({8: -0.1, 7: -0.13, 6: -0.16}, abs=0.005)
    assert box.floor == pytest.approx(-0.5, abs=0.005)
    assert box.spin == tuple(column - 6 for column in box.quaternion[1:])


def test_inspect_says_what_turns_and_at_which_rate(cli):
    names = ["qw", "qx", "qy", "qz", "p", "q", "r", "height"]
    spinning().replace(task=Task("Top", observation_names=names)).save("top.npz")
    out = cli("inspect top.npz").out
    assert "A quaternion: qw is its w, and qx, qy, qz are its x, y and z." in out
    assert "A step turns qw's quaternion by about 0.1 q around the body's y axis." in out
    assert "box" not in out


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Ant", "Humanoid"])
def test_the_quaternion_of_a_built_in_task_is_the_one_that_is_found(name):
    data = dynuq.collect(name, 600)
    task = discover(data.replace(task=None))
    assert task.quaternions == data.task.quaternions == ((1, 2, 3, 4),)
    assert [*task.physics.rates[2].values()] == pytest.approx([data.step_seconds], rel=0.05)
    assert not task.physics.boxes


@pytest.mark.slow
@pytest.mark.skipif(not CUBE.exists(), reason="needs ../shared")
def test_a_real_cube_is_found():
    states, tosses = np.load(CUBE).values()
    task = discover(Transitions.join([log(states[tosses == toss]) for toss in range(30)]))
    assert task.physics.boxes[0].half_sizes == pytest.approx([1, 1, 1], abs=0.1)
    assert task.physics.rates == {
        k: pytest.approx({k + 7 - (k > 3): 1 / 148}, rel=0.03) for k in (0, 1, 2, 4, 5, 6)
    }
