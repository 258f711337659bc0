import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import dynuq
from dynuq import Mirror, Physics, Task, Transitions, discover
from dynuq.discovery.discover import confirmed_mirrors
from dynuq.discovery.evidence import Evidence
from dynuq.discovery.proposals import proposals
from dynuq.discovery.signs import likely_flips
from dynuq.jobs.runs.evaluate import score_runs
from dynuq.models.components.features import Features
from dynuq.tasks.resolve import get_task

PANDA = Path(__file__).parents[3] / "shared/data/panda_push.npz"
BOTH = Mirror([0, 1], [0])


def simulated(step, size, actions=1, rows=3000, policy=None, seed=0):
    """Episodes of 100 steps."""
    rng = np.random.default_rng(seed)
    state, steps = 0.5 * rng.normal(size=(rows // 100, size)), []
    for _ in range(100):
        action = policy(state) if policy else rng.uniform(-1, 1, (len(state), actions))
        steps.append((state, action, state := step(state, action, rng)))
    arrays = (np.stack(each, axis=1).reshape(rows, -1) for each in zip(*steps, strict=True))
    return Transitions(*arrays, timeouts=np.arange(rows) % 100 == 99)


def swinging(force=lambda x, v, rng: 0, wall=np.inf):
    def step(state, action, rng):
        x, v = state.T
        v = v + 0.1 * (2 * action[:, 0] - np.sin(x) - 0.2 * v) + force(x, v, rng)
        x = x + 0.1 * v
        return np.column_stack([x.clip(max=wall), np.where(x > wall, -v / 2, v)])

    return step


def seen_as(data, sensor):
    return data.replace(
        observations=sensor(data.observations), next_observations=sensor(data.next_observations)
    )


@pytest.fixture(scope="module")
def swing():
    return simulated(swinging(), 2)


def test_a_mirror_is_found_and_nothing_else(swing):
    physics = discover(swing).physics
    assert physics == Physics(mirrors=[BOTH], rates=physics.rates)


def test_no_diagonal_mirror_is_proposed_for_a_wheel_that_spins_freely():
    def step(state, action, rng):
        speed = 0.9 * state[:, 2] + action[:, 0]
        angle = np.arctan2(state[:, 0], state[:, 1]) + 0.2 * speed
        return np.column_stack([np.sin(angle), np.cos(angle), speed])

    data = simulated(step, 3)[np.arange(3000) % 100 > 0]
    wheel = Features.choose(data, Task("Wheel", sine_pairs=[(0, 1)]), "state").plain
    assert {mirror.swap for mirror in proposals(Evidence(wheel, data))} == {()}


def test_a_mirrors_centre_is_found(swing):
    (mirror,) = discover(seen_as(swing, lambda obs: obs + np.array([3.3, 0.1]))).physics.mirrors
    assert mirror.about == pytest.approx({0: 3.3, 1: 0.1}, abs=1e-3)


@pytest.mark.parametrize(
    "step",
    [
        swinging(lambda x, v, rng: 0.01),
        swinging(wall=1.0),
        swinging(lambda x, v, rng: -0.02 * v.clip(min=0)),
        swinging(lambda x, v, rng: 0.05 * (rng.exponential(size=len(x)) - 1)),
        swinging(lambda x, v, rng: 0.03 * (1 + (x > 0)) * rng.normal(size=len(x))),
    ],
    ids=["a slight wind", "one wall", "friction one way", "skewed noise", "more noise on one side"],
)
def test_a_slight_asymmetry_leaves_no_mirror(step):
    assert not discover(simulated(step, 2)).physics.mirrors


def test_an_asymmetry_in_what_is_not_observed_leaves_no_claim():
    data = simulated(swinging(lambda x, v, rng: -0.05 * v.clip(min=0)), 2)
    assert not discover(seen_as(data, lambda obs: obs[:, :1])).physics


def test_an_action_whose_effect_is_lost_in_noise_leaves_no_mirror():
    def step(state, action, rng):
        return swinging(lambda x, v, rng: 0.05 * rng.normal(size=len(x)) + 1e-3 * action[:, 1])(
            state, action, rng
        )

    assert not discover(simulated(step, 2, actions=2)).physics.mirrors


def test_a_controllers_data_shows_no_symmetry():
    assert not discover(simulated(swinging(), 2, policy=lambda state: -0.3 * state[:, 1:])).physics.mirrors


@pytest.mark.parametrize(("effect", "ignored"), [(0.0, (2,)), (0.02, ())])
def test_a_column_is_ignored_only_if_it_has_no_effect(effect, ignored):
    def step(state, action, rng):
        return np.hstack([swinging()(state[:, :2], action * (1 + effect * state[:, 2:]), rng), state[:, 2:]])

    assert discover(simulated(step, 3)).physics.ignored == ignored


@settings(max_examples=10)
@given(st.permutations(range(5)))
def test_a_difference_is_found_in_any_order_of_the_columns(order):
    first, second, other = np.random.default_rng(0).normal([5, 5, 0], 1, size=(601, 3)).T
    nearly = first - other + 1e-3 * np.sin(second)
    states, place = np.column_stack([first, second, first - second, other, nearly])[:, order], order.index
    assert discover(Transitions(states[:-1], None, states[1:])).derived == {place(2): (place(0), place(1))}


@given(st.integers(1, 255), st.lists(st.integers(1, 255), min_size=40, max_size=40))
def test_a_flip_that_breaks_no_equation_is_among_the_combinations_of_the_free_ones(flip, equations):
    weights = {equation: 1.0 for equation in equations if (equation & flip).bit_count() % 2 == 0}
    reached = {0}
    for free in likely_flips(weights, 255, 255)[1]:
        reached |= {own ^ free for own in reached}
    assert flip in reached


def test_few_rows_show_no_mirror_and_fewer_nothing(swing):
    assert not discover(swing[:800]).physics.mirrors
    assert not discover(swing[:400]).physics


def test_what_is_stated_stays(swing):
    stated = Physics(mirrors=[Mirror([0])])
    assert discover(swing.replace(task=Task("Swing", physics=stated))).physics.mirrors == stated.mirrors


def test_a_path_is_refused():
    with pytest.raises(dynuq.InputError, match=r"Transitions\.load"):
        discover("data.npz")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Walker2d", "Hopper"])
def test_mujocos_walker_has_two_legs_and_its_hopper_no_mirror(name):
    found = discover(dynuq.collect(name, 2000).replace(task=None)).physics.mirrors
    legs = Mirror(swap=[(k, k + 3) for k in (2, 3, 4, 11, 12, 13)], swap_actions=[(0, 3), (1, 4), (2, 5)])
    assert found == ((legs,) if name == "Walker2d" else ())


@pytest.mark.slow
def test_fetch_with_its_columns_reversed_is_found_as_it_was_written_by_hand():
    data = dynuq.collect("FetchPush", 2500, policy="expert")
    task = discover(seen_as(data.replace(task=None), lambda obs: obs[:, ::-1]))
    assert task.achieved_goal == task.object_position == (21, 20, 19)
    assert task.effector_position == (24, 23, 22)
    assert task.derived == {16: (19, 22), 17: (20, 23), 18: (21, 24)}
    assert task.physics.ignored == (20, 21, 23, 24)
    flipped = {frozenset(24 - k for k in mirror.observation) for mirror in task.physics.mirrors}
    assert flipped == {frozenset(each.observation) for each in get_task("FetchPickAndPlace").physics.mirrors}


@pytest.mark.slow
@pytest.mark.skipif(not PANDA.exists(), reason="needs ../shared")
def test_pandas_block_is_mirrored_though_it_seldom_moves():
    task = discover(Transitions.load(PANDA))
    assert (task.object_position, task.effector_position) == ((6, 7, 8), (0, 1, 2))
    assert task.physics.mirrors == (Mirror([1, 4, 7, 9, 11, 13, 15, 17], [1]),)


def test_fit_keeps_what_it_finds_in_the_models_file(swing, quick_fit, tmp_path):
    quick_fit(swing).save(tmp_path / "model.safetensors")
    model = dynuq.DynamicsModel.load(tmp_path / "model.safetensors")
    assert model.task.physics.mirrors == model.features.physics.mirrors == (BOTH,)


@pytest.mark.parametrize(
    "options",
    [{"physics": False}, {"preset": "paper", "physics": True, "target": "state"}, {"history": 2}],
    ids=["no physics", "a paper's preset", "a history"],
)
def test_fit_finds_no_mirror_with(options, swing, quick_fit):
    assert not quick_fit(swing, **options).features.physics.mirrors


@pytest.mark.parametrize(("wind", "mirrors"), [(0.0, (BOTH,)), (0.01, ())])
def test_further_training_keeps_a_found_mirror_only_if_it_still_holds(wind, mirrors, swing, quick_fit):
    later = simulated(swinging(lambda x, v, rng: wind), 2, seed=1)
    assert quick_fit(later, init=quick_fit(swing)).features.physics.mirrors == mirrors


@pytest.mark.parametrize(
    ("rows", "wind", "kept"), [(3000, 0.0, [BOTH]), (600, 0.0, [BOTH]), (3000, 0.05, [])], ids=str
)
def test_an_agent_keeps_a_mirror_until_rows_refute_it(rows, wind, kept):
    def policy(state):
        return np.random.default_rng(int(1e6 * abs(state[0, 0]))).uniform(0, 1, (len(state), 1))

    lopsided = simulated(swinging(lambda x, v, rng: wind), 2, rows=rows, policy=policy)
    assert confirmed_mirrors(Task("", physics=Physics(mirrors=[BOTH])), lopsided) == kept


def test_inspect_says_what_is_found(swing, cli):
    names = {"observation_names": ["angle", "speed"], "action_names": ["torque"]}
    swing.replace(task=Task("Swing", **names)).save("swing.npz")
    assert "\n  A mirror flips angle, speed, torque.\n" in cli("inspect swing.npz").out


@pytest.mark.slow
def test_runs_that_found_an_object_are_seeds_of_one_row_and_are_recognised_without_a_recipe(slide, cli):
    slide.replace(task=None).save("slide.npz")
    line = "train slide.npz --target object --epochs 1 --width 8 --members 1 --no-calibrate"
    assert [cli(f"{line} --out run{seed} --seed {seed}").status for seed in (0, 1)] == [0, 0]
    model = dynuq.DynamicsModel.load("run1")
    assert model.task.effector_position == (0,)
    other = replace(model.features, task=replace(model.task, moving_above=0.123))
    replace(model, features=other).save("run1/model.safetensors", overwrite=True)
    assert cli(f"{line} --out run1 --seed 1 --resume").status == 0
    report = score_runs([Path("run0"), Path("run1")], None, None, None, None, "cpu", 0, horizon=1)
    assert "±" in str(report)  # the two seeds' spread


@pytest.mark.slow
def test_a_sweep_from_before_discover_goes_on_without(swing, cli):
    swing.save("swing.npz")
    Path("grid.toml").write_text('data = "swing.npz"\nepochs = 1\nmembers = 1\n[grid]\nwidth = [8]\n')

    def mirrors():
        (trial,) = cli("sweep grid.toml --out sweep --jobs 1 --json").json
        return dynuq.DynamicsModel.load(trial["run"]).features.physics.mirrors

    assert mirrors() == (BOTH,)
    header = json.loads((path := Path("sweep/sweep.json")).read_text())
    path.write_text(json.dumps({name: value for name, value in header.items() if name != "discovers"}))
    shutil.rmtree("sweep/runs")
    assert mirrors() == ()


@pytest.mark.slow
def test_a_rail_whose_end_no_row_shows_is_not_ignored_by_a_stated_task_or_an_agent(pole):
    unknown = pole.replace(task=None)
    assert discover(unknown).physics.ignored == (0,)
    assert discover(pole).physics.ignored == ()
    learner = dynuq.agents.ModelLearner(unknown, model_settings={"members": 1, "width": 8, "epochs": 1})
    learner.update()
    assert learner.model.features.physics.ignored == ()


def test_a_model_doubts_where_no_row_has_shown_that_a_column_has_no_effect(quick_fit, tmp_path):
    def step(state, action, rng):
        return np.hstack([swinging()(state[:, :2], action, rng), state[:, 2:]])

    data = simulated(step, 3)
    quick_fit(data, epochs=10).save(tmp_path / "model.safetensors")
    model, edge = dynuq.DynamicsModel.load(tmp_path / "model.safetensors"), data.observations[:, 2].max()
    middle, within, far = (model.predict([0.1, 0.2, place], [0.0]) for place in (0.0, edge, edge + 5))
    assert within.epistemic.tolist() == middle.epistemic.tolist()
    assert (far.epistemic[:2].sqrt() > 0.8 * model.target_std[:2]).all()
    assert far.mean.tolist() == pytest.approx(middle.mean.tolist(), abs=1e-6)

    further = quick_fit(seen_as(data, lambda obs: obs + np.array([0, 0, 5])), init=model)
    assert further.predict([0.1, 0.2, edge + 5], [0.0]).epistemic[1].sqrt() < 0.2 * model.target_std[1]
    stated = quick_fit(data, task=Task("Swing", physics=Physics(ignored=[2])))
    assert not stated.features.physics.covered
