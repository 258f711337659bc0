"""A planner's deadline, by a clock that only the objective moves: 1 ms a call, and 0.1 ms a plan."""

import numpy as np
import pytest
import torch

from dynuq import InputError
from dynuq.agents import CEM, ICEM, MPPI, PETS, Planner
from dynuq.agents.planning import deadline, planner as planner_module
from dynuq.models.replay import programs


class Clock:
    def __init__(self):
        self.now, self.slowness, self.calls = 0.0, 1.0, []

    def objective(self, run):
        self.now += self.slowness * (1e-3 + 1e-4 * run.actions.shape[1])
        self.calls.append(costs := (run.actions[0, :, 0] - 1).abs())
        return costs

    def timed(self, planner, observation=(0.0, 0.0, 0.0, 0.0)):
        start, self.calls = self.now, []
        return planner.predict(np.array(observation))[0], self.now - start


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    for module in (deadline, planner_module):
        monkeypatch.setattr(module, "perf_counter", lambda: clock.now)
    return clock


@pytest.fixture
def plan(pole_model, clock):
    return lambda *optimizer, **more: Planner(
        pole_model, *optimizer, objective=clock.objective, horizon=1, **more
    )


@pytest.mark.parametrize("kind", [ICEM, CEM, MPPI])
@pytest.mark.parametrize("seconds", [0.005, 0.025])
def test_the_search_is_sized_to_use_the_time_and_keep_it(plan, clock, kind, seconds):
    planner = plan(kind(), deadline=seconds)
    for _ in range(3):
        action, taken = clock.timed(planner)
        assert 0.4 * seconds < taken < 0.75 * seconds
    assert action == pytest.approx(1, abs=0.6)
    assert planner.late == 0


def test_with_time_to_spare_it_changes_no_action(plan, clock):
    hurried, free = plan(deadline=1.0), plan()
    assert hurried.optimizer == free.optimizer
    for _ in range(2):
        assert clock.timed(hurried)[0] == clock.timed(free)[0]


def test_a_deadline_that_cannot_be_met_is_refused_at_once_with_one_that_can(plan, clock):
    with pytest.raises(InputError, match="2 ms cannot be met") as refusal:
        plan(ICEM(candidates=5000), deadline=0.002)
    assert clock.now < 0.05
    plan(deadline=float(str(refusal.value).split("Allow ")[1].split()[0]))


@pytest.mark.parametrize("kind", [ICEM, CEM, MPPI])
def test_on_a_slowed_machine_it_returns_the_best_plan_so_far(plan, clock, kind):
    planner, clock.slowness = plan(kind(), deadline=0.03), 2.0
    action, taken = clock.timed(planner)
    assert taken < 0.03
    assert len(clock.calls) < planner.optimizer.iterations
    assert abs(action.item() - 1) == pytest.approx(torch.cat(clock.calls).min().item(), abs=1e-6)


def test_late_calls_are_counted(plan, clock):
    planner, clock.slowness = plan(deadline=0.01), 20.0
    clock.timed(planner)
    assert planner.late == len(clock.calls) == 1


def test_an_optimizer_of_the_users_is_stopped_in_time(plan, clock):
    def endless(cost, guesses, generator):
        while True:
            cost(2 * torch.rand(1, 10, 1, 1, generator=generator) - 1)

    action, taken = clock.timed(plan(endless, deadline=0.02))
    assert 0.015 < taken < 0.02
    assert action == pytest.approx(1, abs=0.3)


def test_a_batch_gets_a_smaller_search(plan, clock):
    planner = plan(deadline=0.03)
    planner.predict(np.zeros((3, 4)))
    assert clock.timed(planner, np.zeros((3, 4)))[1] < 0.03


def test_a_model_that_is_too_slow_is_refused_and_the_old_one_kept(plan, clock, default_pole_model):
    planner, clock.slowness = plan(deadline=0.01), 20.0
    with pytest.raises(InputError, match="cannot be met"):
        planner.set_model(default_pole_model)
    clock.slowness = 1.0
    assert clock.timed(planner)[1] < 0.01


def test_no_call_has_a_program_to_prepare(plan, pole_model, monkeypatch):
    planner = plan(deadline=0.02, limits={0: (-1, 1)})
    planner.set_model(pole_model)
    monkeypatch.setattr(programs, "Program", lambda *_: pytest.fail("a program was prepared"))
    for dtype in (np.float32, np.float32, np.float64, np.float64):
        planner.predict(np.zeros(4, dtype))


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), "soon"])
def test_a_deadline_is_a_positive_number(plan, seconds):
    with pytest.raises(InputError, match="deadline must"):
        plan(deadline=seconds)


def test_pets_refuses_one():
    with pytest.raises(InputError, match="no deadline"):
        PETS("Pendulum-v1", planner_settings={"deadline": 0.01})


@pytest.mark.slow
def test_control_takes_one_and_counts_late_steps(cli, model):
    model.save("run/model.safetensors")
    line = "control ObjectSlide --model run --episodes 1 --horizon 2 --candidates 16 --deadline"
    assert "(0 late)" in cli(f"{line} 600").out
    assert "cannot be met" in cli(f"{line} 1e-6").err
