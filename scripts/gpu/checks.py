"""What must work on a GPU, compared with the CPU wherever both draw the same numbers."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import dynuq
from dynuq import evaluation, regression
from dynuq.agents import CEM, ICEM, MPPI, Planner, Tracking
from dynuq.envs import get_task
from dynuq.models.simulation.noise import Noise
from dynuq.models.simulator import Simulator
from dynuq.tasks.built_in import slide_physics

CHECKS: dict[Callable[[torch.device], None], tuple[str, ...]] = {}
"""Each with the packages that it needs besides those that check.py names."""

SMALL = {"members": 2, "width": 16, "layers": 2, "epochs": 2, "activation": "silu", "precision": "fp32"}
SMALL["calibrate"] = False  # the checks that are about it turn it on


def check(*needs: str) -> Callable:
    return lambda function: CHECKS.setdefault(function, needs)


def slide(episodes: int = 20) -> dynuq.Transitions:
    """Random ObjectSlide episodes, from the physics alone."""
    rng, steps = np.random.default_rng(0), slide_physics.EPISODE_STEPS
    (state, goal), actions = (
        slide_physics.draw_start(rng, (episodes,)),
        rng.uniform(-1, 1, (steps, episodes, 1)),
    )
    states = [state]
    for action in actions:
        states.append(slide_physics.advance(states[-1], action)[0])
    obs, actions, after, goals = (
        np.concatenate(np.float32(each).swapaxes(0, 1))
        for each in (states[:-1], actions, states[1:], [goal] * steps)
    )
    task, ends = get_task("ObjectSlide"), np.arange(len(obs)) % steps == steps - 1
    rewards = task.reward(obs, actions, after, goals)
    return dynuq.Transitions(
        obs, actions, after, rewards=rewards, timeouts=ends, desired_goals=goals, task=task
    )


def fit(device: Any, data: dynuq.Transitions | None = None, **settings: Any) -> dynuq.DynamicsModel:
    name = "cpu" if device == "cpu" else "cuda"
    return dynuq.fit(data or slide(), device=name, progress=False, **SMALL | settings)


def assert_alike(there: dynuq.DynamicsModel, here: dynuq.DynamicsModel, tolerance: float = 2e-3) -> None:
    data = slide(2)
    found, expected = (each.predict(data.observations, data.actions) for each in (there, here))
    assert found.mean.is_cuda
    assert_close(found.mean.cpu(), expected.mean, atol=tolerance, rtol=0)
    assert_close(found.variance.log().cpu(), expected.variance.log(), atol=20 * tolerance, rtol=0)


@check()
def each_loss_trains_like_the_cpu(device: torch.device) -> None:
    for loss in ("nll", "beta-nll", "mm", "mse", "faithful", "crps"):
        assert_alike(fit(device, loss=loss), fit("cpu", loss=loss))


@check()
def each_head_and_setting_trains_like_the_cpu(device: torch.device) -> None:
    others = {"dropout": 0.1, "bootstrap": True, "weight_decay": 0.1, "activation": "tanh", "patience": 1}
    for settings in ({"head": "student-t"}, {"head": "mixture"}, others, {"activation": "relu"}):
        assert_alike(fit(device, **settings), fit("cpu", **settings))
    assert_alike(
        fit(device, precision="bf16", activation="relu"), fit("cpu", activation="relu"), tolerance=0.1
    )
    assert_alike(fit(device, init=fit(device)), fit("cpu", init=fit("cpu")))


def normalised_network(inputs: int, outputs: int, dropout: float = 0.0) -> nn.Module:
    layers = (
        nn.Linear(inputs, 16, bias=False),
        nn.BatchNorm1d(16),
        nn.SiLU(),
        nn.LayerNorm(16),
        nn.Dropout(dropout),
    )
    return nn.Sequential(*layers, nn.Linear(16, outputs))


@check()
def the_plain_step_and_a_users_network_train_like_the_cpu(device: torch.device) -> None:
    weights = 1 + np.arange(len(slide())) % 3
    for settings in ({"fast": False, "loss": "faithful", "dropout": 0.1}, {"weights": weights}):
        assert_alike(fit(device, **settings), fit("cpu", **settings))
    own = {"network": normalised_network, "width": None, "layers": None, "activation": None}
    assert_alike(model := fit(device, **own), fit("cpu", **own))
    assert_alike(fit(device, init=model, **own), fit("cpu", init=model, **own))
    assert model.simulate(slide().observations[:1], np.zeros((3, 1))).interval()[0].is_cuda
    own["network"] = partial(normalised_network, dropout=0.2)
    assert_alike(fit(device, **own), fit(device, **own).to("cpu"), tolerance=1e-5)


@check()
def a_history_a_prior_and_free_runs_train_like_the_cpu(device: torch.device) -> None:
    data, settings = (
        slide(),
        {"history": 2, "unroll": 3, "cubic": True, "prior": lambda obs, action: -0.01 * obs},
    )
    there, here = (fit(place, calibrate=True, **settings) for place in (device, "cpu"))
    runs = [model.simulate(data.observations[:3], data.actions[:6]).mean for model in (there, here)]
    assert_close(runs[0].cpu(), runs[1], atol=2e-3, rtol=0)
    assert there.linearize(there.observations(data)[0], data.actions[0])[0].is_cuda
    task = dynuq.Task("", action_space=dynuq.Space((-1,), (1,)))
    planner = Planner(there, task=task, objective=Tracking({0: 0.5}), limits={1: (-1, 1)}, horizon=3)
    for obs in data.observations[:2]:
        planner.predict({"observation": obs, "desired_goal": [0.5]})
    assert planner.planned().simulation.mean.is_cuda
    planner.predict(
        {"observation": there.with_past(data.observations[:3], data.actions[:2]), "desired_goal": [0.5]}
    )
    assert np.isfinite(dynuq.evaluation.evaluate_rollouts(there, data, horizon=3).rmse).all()


@check()
def a_prior_may_keep_its_matrix_on_either_device(device: torch.device) -> None:
    def fitted(place: Any, matrix: torch.Tensor) -> dynuq.DynamicsModel:
        return fit(place, prior=lambda obs, action: obs @ matrix, unroll=2)

    matrix = -0.01 * torch.eye(4)
    here = fitted("cpu", matrix)
    for own in (matrix, matrix.to(device)):
        assert_alike(fitted(device, own), here)


@check()
def a_model_from_elsewhere_is_scored_and_planned_through(device: torch.device) -> None:
    train, val, test = slide().replace(task=dynuq.Task("", action_space=dynuq.Space((-1,), (1,)))).split()
    gain = torch.tensor([0.05, 0.5, 0.0, 0.0], device=device)
    model = dynuq.from_function(lambda obs, action: (action * gain, 0.1 + 0 * obs), train, device=device)
    better = dynuq.calibrate(model, val)
    assert dynuq.evaluate(better, test).ll > dynuq.evaluate(model, test).ll
    planner = Planner(
        better, objective=lambda run: -run.states[-1, ..., 1].mean(0) + 0 * run.variances.sum(), horizon=1
    )
    assert planner.predict({"observation": test.observations[0], "desired_goal": [2.0]})[0] > 0.9


@check()
def a_change_is_noticed_and_adapted_to(device: torch.device) -> None:
    train, val, test = slide(40).split()
    model, after = fit(device, train), test.next_observations + np.float32([0, 20, 0, 0])
    changed = test.replace(next_observations=after)
    monitor = dynuq.Monitor(model, val)
    assert monitor.scan(changed)
    assert not monitor.update(test.observations[0], test.actions[0], after[0])
    adapted = dynuq.adapt(model, changed)
    assert adapted.simulate(test.observations[:1], test.actions[:2]).mean[0, 1].item() > 4
    assert_alike(adapted, dynuq.adapt(model.to("cpu"), changed), tolerance=1e-2)


@check()
def a_student_is_trained_on_its_teachers_device(device: torch.device) -> None:
    teacher = fit(device, calibrate=True)
    student = dynuq.distill(teacher, slide(), effort=0.002, progress=False)
    assert student.device == teacher.device
    assert_alike(student, dynuq.distill(teacher.to("cpu"), slide(), effort=0.002, progress=False), 5e-2)


@check("cuda")
def a_graph_trains_like_single_launches(device: torch.device) -> None:
    for settings in ({}, {"head": "student-t"}, {"head": "mixture"}, {"loss": "faithful"}, {"dropout": 0.1}):
        graphed, single = (fit(device, epochs=6, cuda_graph=each, **settings) for each in (True, False))
        assert_alike(graphed, single.to("cpu"), tolerance=1e-5)


@check()
def scores_are_the_cpus(device: torch.device) -> None:
    train, val, test = slide(40).split()
    for settings in ({}, {"head": "mixture"}, {"calibrate": True}):
        model = fit(device, train, **settings)
        assert np.isfinite(evaluation.evaluate_rollouts(model, test, horizon=3).rmse).all()
        there = dynuq.evaluate(model, test).to_json(), evaluation.detect_shift(model, test, val).auroc
        here = (
            dynuq.evaluate(model.to("cpu"), test).to_json(),
            evaluation.detect_shift(model, test, val).auroc,
        )
        for score in ("rmse", "ll", "crps", "energy_score"):
            assert_close(there[0][score], here[0][score], atol=1e-4, rtol=1e-3)
        assert_close(there[1], here[1], atol=0.01, rtol=0)


@check()
def steps_take_either_generator_and_the_devices_tensors(device: torch.device) -> None:
    data = slide()
    arrays = {name: torch.from_numpy(values).to(device) for name, values in data.arrays().items()}
    resident = dynuq.Transitions(**arrays, task=data.task)
    assert resident[torch.arange(9, device=device)].fingerprint() == data[:9].fingerprint()
    model, transition = fit(device), (arrays["observations"], arrays["actions"])
    assert model.step(*transition, member=1, generator=torch.Generator(device)).is_cuda
    there = model.step(*transition, generator=torch.Generator().manual_seed(0))
    here = model.to("cpu").step(*transition, generator=torch.Generator().manual_seed(0))
    assert_close(there.cpu(), here, atol=1e-4, rtol=0)


@check()
def the_device_may_be_torchs_default(device: torch.device) -> None:
    train, test = slide().split((3, 1))
    with device:
        model = fit(device, train, calibrate=True)
        scores = dynuq.evaluate(model, test)
        evaluation.evaluate_rollouts(model, test, horizon=2)
        regression.fit(train.observations, train.actions, progress=False, **SMALL).evaluate(
            test.observations, test.actions
        )
        Planner(model, horizon=2).predict({"observation": test.observations[0], "desired_goal": [2.0]})
    assert_close(scores.rmse, dynuq.evaluate(fit(device, train), test).rmse, atol=1e-6, rtol=0)


@check("cuda")
def tf32_leaves_derived_columns_exact(device: torch.device) -> None:
    data = slide()
    obs, after = (
        np.c_[each + 1000, each[:, 2] - each[:, 0]] for each in (data.observations, data.next_observations)
    )
    model = fit(
        device, dynuq.Transitions(obs, data.actions, after, task=dynuq.Task("far", derived={4: (2, 0)}))
    )
    exact, before = model.step(obs, data.actions, noise=False), torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")
    try:
        assert_close(model.step(obs, data.actions, noise=False), exact, atol=0.01, rtol=0)
    finally:
        torch.set_float32_matmul_precision(before)


@check()
def regression_watches_takes_rows_and_thins(device: torch.device) -> None:
    x, seen = torch.linspace(0, 1, 200, device=device), []
    runs = [
        {"rows": torch.arange(150, device=device), "validation_rows": torch.arange(150, 200, device=device)}
    ]
    options = {
        "dropout": 0.1,
        "progress": False,
        "watch": lambda epoch, models: seen.append(models[0].predict(x)),
    }
    (model,) = regression.fit_many(x, x.square(), runs, **SMALL | options)
    assert len(seen) == SMALL["epochs"] and seen[0].mean.is_cuda
    assert (model.monte_carlo_dropout(3, torch.Generator(device)).predict(x).epistemic > 0).all()
    if device.type == "cuda":  # forward-mode derivatives crash the stand-in
        assert evaluation.jacobian_variance(lambda x: model.hidden(x)[0], x[:4], 0.1).isfinite().all()


@check()
def planners_find_a_known_action(device: torch.device) -> None:
    data = slide()
    learned = dynuq.Task("learned", action_space=data.task.action_space)
    model = fit(device, data.replace(task=learned, terminals=data.timeouts), calibrate=True)
    aiming = replace(learned, cost=lambda obs, action, next_obs, goal: (action[..., 0] - 0.5).abs())
    observations = {"observation": data.observations[:2], "desired_goal": data.desired_goals[:2]}
    for optimizer in (ICEM(), CEM(), MPPI()):
        actions, _ = Planner(model, optimizer, task=aiming, horizon=1).predict(observations)
        assert np.abs(actions - 0.5).max() < 0.1
    for planner in (Planner(model, horizon=3, penalty=1, particles=2), Planner(fit(device), horizon=3)):
        for starts in ([True, True], [False, True]):
            assert np.abs(planner.predict(observations, episode_start=np.array(starts))[0]).max() <= 1


class Waits(TorchDispatchMode):
    """Lists the operations at which the host and the device would wait for each other."""

    def __init__(self) -> None:
        super().__init__()
        self.names: list[str] = []

    def __torch_dispatch__(self, operation: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        result, name = operation(*args, **kwargs or {}), operation.overloadpacket.__name__
        tensors = [each for each in tree_leaves((args, kwargs, result)) if isinstance(each, torch.Tensor)]
        reads = name in ("_local_scalar_dense", "item", "is_nonzero", "nonzero", "masked_select", "equal")
        reads |= name == "index" and any(each.dtype == torch.bool for each in tensors[1:-1])
        if any(x.is_cuda for x in tensors) and (reads or any(x.is_cpu and x.ndim for x in tensors)):
            self.names.append(name)
        return result


@check()
def steps_and_searches_do_not_wait_for_the_host(device: torch.device) -> None:
    data, generator = slide(), torch.Generator(device)
    model = fit(device, calibrate=True, effort=0.05)
    arrays = (data.observations, data.actions, data.desired_goals)
    obs, action, goal = (torch.from_numpy(each[:7]).to(device) for each in arrays)
    for quick in (False, True):
        simulator = Simulator(model, data.task, quick)
        for _ in range(2):  # the first sends the constants
            with Waits() as waits:
                noise = Noise(simulator.stepper.persistence, generator)
                simulator.step(obs, action, goal, generator, None, not quick, noise)
                simulator.stepper.rollout(obs, action.expand(3, -1, -1), generator)
        assert not waits.names, waits.names

    def waits_of(iterations: int) -> list[str]:
        planner = Planner(model, ICEM(iterations=iterations), horizon=3, particles=1)
        for _ in range(2):
            with Waits() as waits:
                planner.predict({"observation": data.observations[0], "desired_goal": data.desired_goals[0]})
        return waits.names

    assert waits_of(4) == waits_of(1) != [], waits_of(4)  # for the observation and the action alone


@check("safetensors", "filelock")
def files_and_checkpoints_pass_between_devices(device: torch.device) -> None:
    def stop(epoch: int, model: Any) -> None:
        if epoch == 2:
            raise KeyboardInterrupt

    data, model = slide(), fit(device, calibrate=True)
    with tempfile.TemporaryDirectory() as folder:
        model.save(folder)
        assert_alike(
            dynuq.DynamicsModel.load(folder, device), dynuq.DynamicsModel.load(folder), tolerance=1e-5
        )
        problem, options = (data.observations, data.actions), SMALL | {"progress": False}
        try:
            regression.fit(*problem, checkpoint=Path(folder, "work"), watch=stop, device="cpu", **options)
        except KeyboardInterrupt:
            resumed = regression.fit(*problem, checkpoint=Path(folder, "work"), **options)
    whole = regression.fit(*problem, **options)
    assert_close(
        *(each.predict(data.observations).mean.cpu() for each in (resumed, whole)), atol=2e-3, rtol=0
    )


@check("gymnasium", "stable_baselines3")
def model_environments_step(device: torch.device) -> None:
    data, model = slide(), fit(device)
    for options in ({"penalty": 1.0}, {"members": "episode"}, {"uncertainty": False}, {"members": "mean"}):
        envs = dynuq.agents.ModelVectorEnv(model, data, 5, **options)
        before, _ = envs.reset(seed=0)
        after, *_ = envs.step(np.ones((5, 1)))
        assert envs.compute_reward(after["achieved_goal"], after["desired_goal"], None).shape == (5,)
    expected = model.step(before["observation"], np.ones((5, 1)), noise=False).cpu().numpy()
    np.testing.assert_allclose(after["observation"][:, 1:], expected[:, 1:], atol=1e-4)


@check("gymnasium", "stable_baselines3", "safetensors")
def agents_learn(device: torch.device) -> None:
    options = {"data": slide(), "learning_starts": 0, "model_settings": SMALL, "device": device, "seed": 0}
    if device.type != "cuda":
        options["model_settings"] = SMALL | {"device": "cuda"}
    pets = dynuq.agents.PETS("ObjectSlide", planner_settings={"horizon": 2}, **options)
    mbpo = dynuq.agents.MBPO("MultiInputPolicy", "ObjectSlide", rollouts=50, gradient_steps=1, **options)
    offline = dynuq.agents.MOPO(slide(), rollouts=50, model_settings=options["model_settings"], device=device)
    assert offline.learn(2).actor.device.type == device.type
    assert np.isfinite(dynuq.agents.estimate_return(offline.dynamics, offline, slide(), episodes=2).mean)
    for agent in (pets, mbpo):
        assert agent.learn(3).dynamics.device.type == device.type
        with tempfile.TemporaryDirectory() as folder:
            if device.type == "cuda":  # the stand-in's tensors cannot be pickled
                agent.save(Path(folder, "agent"))
                assert (
                    type(agent).load(Path(folder, "agent"), "ObjectSlide", device="cpu").learn(2).real_steps
                    == 605
                )
