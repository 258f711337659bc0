"""A Task's physics: as data, against real simulators, in training, and in a model's file."""

import json
import math
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

import dynuq
from dynuq import DataWarning, InputError, Mirror, Physics, Scale, Task, Transitions
from dynuq.envs import check_task, get_task
from dynuq.envs.making import make_env
from dynuq.evaluation.data_checks.symmetries import drop_false_claims
from dynuq.models.components.features import Features
from dynuq.training.config.settings import Config
from dynuq.training.data.checked import TrainingData, physics_for
from dynuq.training.dynamics import DynamicsProblem

PANDA = Path(__file__).parents[3] / "shared/data/panda_push.npz"
SYMMETRIC = Physics(mirrors=[Mirror([0, 1], [0])])


def cart(rows, seed=0, slope=0.0, speeds=(-1, 1)):
    """Position, velocity and a wheel's angle. The drag is odd in the velocity, and a slope is not."""
    rng = np.random.default_rng(seed)
    obs, push = rng.uniform((-1, speeds[0], -3), (1, speeds[1], 3), (rows, 3)), rng.uniform(-1, 1, (rows, 1))
    change = [0.1 * obs[:, 1], 0.2 * push[:, 0] - 0.3 * obs[:, 1] ** 3 + slope, 0.1 * np.cos(obs[:, 2])]
    return Transitions(obs, push, obs + np.column_stack(change), timeouts=np.ones(rows, bool))


def task_with(physics):
    return Task("Cart", observation_names=["position", "velocity", "wheel"], physics=physics)


@given(st.lists(st.floats(-1e3, 1e3), min_size=25, max_size=25))
def test_fetchs_mirrors_undo_themselves_and_commute(values):
    obs = np.array(values)
    first, second = (each.of_observations for each in get_task("FetchPickAndPlace").physics.mirrors)
    np.testing.assert_allclose([first(first(obs)), second(second(obs))], [obs, obs], atol=1e-9)
    np.testing.assert_allclose(first(second(obs)), second(first(obs)), atol=1e-9)


@pytest.mark.parametrize("name", ["Pendulum-v1", "CartPole-v1", "InvertedPendulum-v5"])
def test_the_real_simulator_does_the_mirror_image(name):
    data, (mirror,), env = dynuq.collect(name, 60), get_task(name).physics.mirrors, gym.make(name).unwrapped
    obs, expected = map(mirror.of_observations, (data.observations, data.next_observations))
    actions = mirror.of_actions(data.actions, 0.5 if name == "CartPole-v1" else 0.0)
    for state, action, after in zip(obs, actions, expected, strict=True):
        env.reset(seed=0)
        if name == "InvertedPendulum-v5":
            env.set_state(state[:2], state[2:])
        else:
            env.state = state if name == "CartPole-v1" else np.array([math.atan2(*state[1::-1]), state[2]])
        found = env.step(int(action[0]) if name == "CartPole-v1" else action)[0]
        np.testing.assert_allclose(found, after, atol=1e-5)


def test_the_real_walker_does_the_same_with_its_legs_swapped():
    data, (mirror,), env = (
        dynuq.collect("Walker2d", 300),
        get_task("Walker2d").physics.mirrors,
        gym.make("Walker2d-v5").unwrapped,
    )

    def step(obs, action):
        env.reset(seed=0)
        env.set_state(np.r_[0, obs[:8]], obs[8:])
        return env.step(action)[0]

    images = np.array(
        [*map(step, mirror.of_observations(data.observations), mirror.of_actions(data.actions, 0.0))]
    )
    errors = np.abs(mirror.of_observations(images) - [*map(step, data.observations, data.actions)]).max(1)
    assert errors.max() < 1e-9


@pytest.mark.parametrize("number", [0, 1])
def test_real_fetch_pushes_its_block_as_the_mirror_says(number):
    """An off-centre push, which also turns the block, and the same push in the mirror."""
    env, mirror = (
        make_env("FetchPickAndPlace").unwrapped,
        get_task("FetchPickAndPlace").physics.mirrors[number],
    )

    def pushed(block, actions):
        env.reset(seed=0)
        env.data.joint("object0:joint").qpos[:2] = block[3:5]
        return np.array([env.step(action)[0]["observation"] for action in actions])

    block = np.zeros(25)
    block[3:5] = 1.3419 + 0.07, 0.7491 + 0.02
    actions = np.array([[0, 0, -0.6, -1]] * 6 + [[0.3, 0, 0, -1]] * 7)
    real, image = pushed(block, actions), pushed(mirror.of_observations(block), mirror.of_actions(actions))
    assert real[-1, 3] - block[3] > 0.01 and abs(real[-1, 13]) > 0.1
    expected = mirror.of_observations(real)
    np.testing.assert_allclose(image[:, :11], expected[:, :11], atol=0.01)
    assert image[-1, 13] == pytest.approx(expected[-1, 13], rel=0.5)


@pytest.mark.parametrize(
    ("name", "policy"), [("FetchReach", "random"), ("FetchPush", "expert"), ("FetchSlide", "expert")]
)
@pytest.mark.slow
def test_real_fetch_bears_out_its_physics_and_not_a_mirror_that_forgets_the_action(name, policy):
    data, task = dynuq.collect(name, 500, policy=policy), get_task(name)
    check_task(task, data)
    with pytest.raises(InputError, match="mirror 0 is no symmetry"):
        check_task(
            replace(task, physics=Physics(mirrors=[replace(task.physics.mirrors[-1], action=())])), data
        )


@pytest.mark.parametrize(
    ("physics", "message"),
    [
        (SYMMETRIC, "mirror 0 is no symmetry.*velocity"),
        (Physics(ignored=[1]), r"do not ignore all of the columns \[1\]"),
        (Physics(periods={2: math.pi}), "column 2 does not have the period 3.142"),
    ],
)
def test_a_false_claim_is_reported_and_training_does_without_it(physics, message, quick_fit):
    data = cart(600, slope=0.3)
    with pytest.raises(InputError, match=message):
        check_task(task_with(physics), data)
    with pytest.warns(DataWarning, match=message):
        model = quick_fit(data, task=task_with(physics))
    without = quick_fit(data, task=task_with(Physics()))
    assert torch.equal(*(each.predict(data.observations, data.actions).mean for each in (model, without)))


def latch():
    """A cart, and a block that it shoves at the ends of its rail. The angle of a cam says how far."""
    data, block = cart(4000), np.random.default_rng(1).uniform(-1, 1, 4000)
    position, _, cam = data.observations.T
    shove = (np.abs(position) > 0.95) * (0.5 + np.cos(cam))
    after = np.c_[data.next_observations[:, :2], cam, block + shove]
    return Transitions(np.c_[data.observations, block], data.actions, after)


@pytest.mark.parametrize(
    "physics",
    [
        Physics(mirrors=[Mirror([0, 1, 3], [0])]),
        Physics(ignored=[0]),
        Physics(ignored=[2]),
        Physics(periods={2: math.pi}),
    ],
    ids=["mirror", "ignored trigger", "ignored size", "period"],
)
def test_a_false_claim_on_a_column_that_seldom_moves_is_refused(physics):
    with pytest.raises(InputError, match="obs_3"):
        check_task(Task("Latch", physics=physics), latch())


def test_true_claims_on_a_column_that_seldom_moves_are_kept():
    true = Physics(mirrors=[Mirror([0, 1], [0]), Mirror([2])], ignored=[3], periods={2: math.tau})
    assert drop_false_claims(true, Features.choose(latch(), Task("Latch"), "state"), latch()) == (true, [])


def test_a_true_mirror_is_kept_although_the_data_lies_on_one_side_of_it():
    obs = np.random.default_rng(0).uniform(1, 2, (1000, 1))
    data, true = Transitions(obs, None, obs + np.sin(8 * obs)), Physics(mirrors=[Mirror([0])])
    assert drop_false_claims(true, Features.choose(data, Task("Wave"), "state"), data) == (true, [])


@pytest.mark.skipif(not PANDA.exists(), reason="needs the shared data")
@pytest.mark.parametrize("forgotten", [(), (7,), (7, 13)], ids=str)
def test_a_mirror_of_panda_must_take_the_block_along(forgotten):
    data, task = Transitions.load(PANDA), Task("PandaPush", angles=[9, 10, 11])
    physics = Physics(mirrors=[Mirror(sorted({1, 4, 7, 9, 11, 13, 15, 17} - {*forgotten}), [1])])
    kept, _ = drop_false_claims(physics, Features.choose(data, task, "state"), data)
    assert bool(kept.mirrors) == (not forgotten)


def test_a_mirror_teaches_the_side_that_the_data_lacks(quick_fit):
    forward, backward = cart(600, speeds=(0, 1)), cart(200, seed=1, speeds=(-1, 0))
    errors = [
        dynuq.evaluate(quick_fit(forward, task=task_with(SYMMETRIC), epochs=150, **options), backward).rmse
        for options in ({}, {"physics": False})
    ]
    assert errors[0] < errors[1] / 3


def test_only_training_rows_are_mirrored():
    train, val = cart(200), cart(50, seed=1)
    problem = DynamicsProblem.of(TrainingData.check(train, val, task_with(SYMMETRIC)), Config())
    positions = [set(examples.inputs[:][:, 0].tolist()) for examples in problem.examples()]
    assert positions == [{*train.observations[:, 0], *-train.observations[:, 0]}, {*val.observations[:, 0]}]


def test_a_file_keeps_the_physics_that_shaped_its_inputs(quick_fit, tmp_path):
    physics = Physics(ignored=[0], scales=[Scale([1], 0.1)], periods={2: math.tau}, mirrors=SYMMETRIC.mirrors)
    data = cart(300)
    model = quick_fit(data, task=task_with(physics))
    model.save(tmp_path / "model.safetensors")
    loaded = dynuq.DynamicsModel.load(tmp_path / "model.safetensors")
    expected, elsewhere = model.predict(data.observations, data.actions).mean, np.array([50, 0, math.tau])
    assert loaded.features.physics == physics
    assert torch.equal(loaded.predict(data.observations, data.actions).mean, expected)
    torch.testing.assert_close(loaded.predict(data.observations + elsewhere, data.actions).mean, expected)
    further = quick_fit(data, init=loaded, task=task_with(Physics()), learning_rate=1e-12)
    torch.testing.assert_close(
        further.predict(data.observations, data.actions).mean, expected, atol=1e-4, rtol=0
    )


def test_a_dataset_stored_without_physics_gets_them_and_the_papers_recipes_do_not(fetch, quick_fit, tmp_path):
    fetch.replace(task=replace(fetch.task, physics=Physics())).save(tmp_path / "old.npz")
    old = Transitions.load(tmp_path / "old.npz")
    assert not old.task.physics
    assert quick_fit(old).features.physics == get_task("FetchPickAndPlace").physics
    for preset in ("paper", "paper-fetch"):
        assert not quick_fit(old, preset=preset).features.physics


def test_physics_are_plain_data():
    physics = get_task("FetchPickAndPlace").physics
    assert Physics(**json.loads(json.dumps(physics.to_json()))) == physics


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Mirror([0.5]), "each item of a Mirror's observation must be a valid integer"),
        (lambda: Mirror([0], about={1: 2.0}), "not among"),
        (lambda: Mirror(swap=[(0, 1), (1, 2)]), "twice"),
        (lambda: Scale([0], 0), "greater than 0"),
        (lambda: Physics(mirrors=Mirror([0])), "mirrors must be a list"),
        (lambda: Physics(mirrors=[Mirror([0])] * 5), "at most 4"),
        (lambda: task_with({"ignord": [0]}), "has no setting .ignord."),
        (lambda: check_task(task_with(Physics(ignored=[3])), cart(10)), "observation's columns are 0 to 2"),
        (lambda: check_task(task_with(Physics(mirrors=[Mirror([], [1])])), cart(10)), "action's columns"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_a_relative_scale_is_of_the_gap_and_is_stored(slide, model, tmp_path):
    model.save(tmp_path)
    obs, action = torch.tensor(slide.observations), torch.tensor(slide.actions)
    inputs = dynuq.DynamicsModel.load(tmp_path).features.inputs(obs, action)
    torch.testing.assert_close(inputs[:, 4], ((obs[:, 2] - obs[:, 0] - 0.4) / 0.3).tanh())


def test_plenty_of_data_keeps_the_first_mirror_and_ignores_nothing(fetch):
    physics = physics_for(fetch.task.physics, rows=400_000)
    assert physics == replace(fetch.task.physics, mirrors=fetch.task.physics.mirrors[:1], ignored=())
