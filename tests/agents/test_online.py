import csv
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure

import dynuq
from dynuq import Transitions
from dynuq.agents import ICEM, MBPO, PETS, Planner

MODEL = {"members": 2, "width": 32, "layers": 2, "epochs": 3}
QUICK_PLANNER = {"optimizer": ICEM(candidates=10, iterations=1), "horizon": 2}


def make(kind, env, **options):
    options = {
        "learning_starts": 40,
        "refit_every": 40,
        "model_settings": MODEL,
        "seed": 0,
        "device": "cpu",
    } | options
    if kind is PETS:
        return PETS(env, **{"planner_settings": QUICK_PLANNER} | options)
    policy = "MultiInputPolicy" if env == "ObjectSlide" else "MlpPolicy"
    return MBPO(
        policy, env, **{"gradient_steps": 1, "rollouts": 100, "policy_kwargs": {"net_arch": [16]}} | options
    )


def test_new_whitening_does_not_move_the_predictions(pole, pole_model):
    wider = Transitions(7 * pole.observations + 1, 0.2 * pole.actions, 9 * pole.next_observations + 1)
    further = dynuq.fit(wider, init=pole_model, epochs=1, learning_rate=1e-12, progress=False)
    before, after = (each.predict(pole.observations, pole.actions) for each in (pole_model, further))
    assert (further.ensemble.targets.std > 3 * pole_model.ensemble.targets.std).all()
    torch.testing.assert_close(after.mean, before.mean, atol=1e-4, rtol=0)
    assert (after.variance / before.variance).median() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("kind", [PETS, MBPO])
def test_records_what_each_of_several_environments_did(kind):
    agent = make(kind, make_vec_env("InvertedPendulum-v5", 2, seed=0)).learn(100)
    data = agent.transitions
    within = ~(data.terminals | data.timeouts)[:-1]
    assert len(data) == agent.real_steps == 100 and np.abs(data.actions).max() > 2
    np.testing.assert_array_equal(data.next_observations[:-1][within], data.observations[1:][within])
    dynuq.envs.check_task(agent.task, data)
    assert data.terminals.sum() > 3 and agent.dynamics.members == 2


@pytest.mark.slow
def test_pets_learns_to_balance_and_drives_callbacks_and_logger(tmp_path):
    class Stop(BaseCallback):
        def _on_step(self):
            return self.num_timesteps < 260

    env = gym.make("InvertedPendulum-v5", max_episode_steps=30)
    agent = make(PETS, env, learning_starts=150, planner_settings={}, model_settings=MODEL | {"epochs": 100})
    agent.set_logger(configure(str(tmp_path), ["csv"]))
    agent.learn(1000, Stop())
    rows = list(csv.DictReader((tmp_path / "progress.csv").read_text().splitlines()))
    returns = [episode["r"] for episode in agent.ep_info_buffer]
    assert agent.num_timesteps == 260 and np.mean(returns[:10]) < 10 and returns[-1] == 30
    assert (
        float(rows[-1]["rollout/ep_rew_mean"]) == pytest.approx(np.mean(returns))
        and "model/val_ll" in rows[0]
    )


def test_pets_explores_while_it_learns_and_never_when_it_is_asked():
    """With a planner that always wants the same action, whatever else is done is exploration."""
    steady = {"optimizer": lambda cost, guesses, generator: torch.zeros_like(guesses)}
    task = replace(dynuq.envs.get_task("Pendulum"), learning={"exploration": {"bursts": 0.3}})
    agents = [make(PETS, "Pendulum", task=each, planner_settings=steady).learn(240) for each in (task, None)]
    strayed = [np.mean(agent.transitions.actions[200:] != 0) for agent in agents]
    assert 0.3 < strayed[0] < 1 and strayed[1] == 0
    assert not agents[0].predict(agents[0].transitions.observations)[0].any()


def test_pets_plans_from_the_actions_that_were_carried_out_and_keeps_its_planner(monkeypatch):
    told = []
    monkeypatch.setattr(Planner, "acted", lambda planner, actions: told.append((planner, actions.item())))
    settings = {"learning_starts": 20, "refit_every": 10, "model_settings": MODEL | {"history": 1}}
    agent = make(PETS, "Pendulum", exploration={"noise": 0.5}, **settings).learn(25)
    first = agent.dynamics
    agent.learn(40, reset_num_timesteps=False)
    planners, actions = zip(*told, strict=True)
    assert agent.dynamics is not first
    assert len({*planners}) == 1
    assert [*actions] == agent.transitions.actions[21:, 0].tolist()


def test_settings_can_be_changed_as_attributes_and_in_load(tmp_path):
    agent = make(MBPO, "Pendulum", buffer_size=1)
    agent.refit_every, agent.retain = 7, 3
    agent.save(tmp_path / "agent")
    loaded = MBPO.load(tmp_path / "agent", penalty=2.0)
    assert (loaded.learner.refit_every, loaded.imaginer.settings.retain) == (7, 3)
    assert loaded.imaginer.settings.penalty == 2
    with pytest.raises(dynuq.InputError, match="retain must be"):
        agent.retain = 0


def test_transitions_outside_the_workspace_are_kept_and_not_trained_on(pole):
    inside = pole.observations[:, 0] < 0
    task = replace(pole.task, physics=dynuq.Physics(workspace={0: (None, 0)}))
    agent = make(PETS, "InvertedPendulum", task=task, data=pole).learn(1)
    assert len(agent.transitions) == len(pole) + 1 and 0.2 < inside.mean() < 0.8
    assert sum(agent.dynamics.overlap(pole[inside]).values()) == pytest.approx(1)
    assert not any(agent.dynamics.overlap(pole[~inside]).values())


@pytest.mark.parametrize("kind", [PETS, MBPO])
def test_a_saved_agent_acts_alike_and_learns_on(kind, tmp_path):
    agent = make(kind, "ObjectSlide").learn(70)
    agent.save(tmp_path / "agent")
    collected = [
        dynuq.collect("ObjectSlide", 10, policy=each)
        for each in (agent, kind.load(tmp_path / "agent"), *[tmp_path / "agent.zip"] * (kind is MBPO))
    ]
    assert len({data.fingerprint() for data in collected}) == 1
    loaded = kind.load(tmp_path / "agent.zip", "ObjectSlide").learn(60, reset_num_timesteps=False)
    assert loaded.num_timesteps == loaded.real_steps == 130
    assert (
        loaded.transitions[:70].fingerprint() == agent.transitions.fingerprint()
        and loaded.transitions.timeouts[69]
    )
    assert loaded.dynamics.data_fingerprint != agent.dynamics.data_fingerprint


@pytest.mark.parametrize("agent", ["pets", "mbpo"])
@pytest.mark.slow
def test_learn_starts_from_a_dataset_and_resumes(cli, agent):
    cli("collect FetchReach --transitions 300 --out start.npz")
    settings = {"pets": "[planner]\nhorizon = 3", "mbpo": "[agent]\ngradient_steps = 1\nrollouts = 100"}
    Path("quick.toml").write_text(settings[agent])
    line = f"learn FetchReach --agent {agent} --data start.npz --config quick.toml --out run --episodes 1"
    line += " --members 2 --width 32 --epochs 50 --no-calibrate --json --steps"
    assert cli(f"{line} 50").json["real_steps"] == 350
    assert (
        "--overwrite" in cli(f"{line} 100").err
        and "other values of --seed" in cli(f"{line} 100 --resume --seed 1").err
    )
    result = cli(f"{line} 100 --resume").json
    assert result["real_steps"] == 400
    assert (
        result["success_rate"] == {"pets": 1, "mbpo": 0}[agent]
    )  # planning reaches at once, and SAC not yet
    curve = csv.DictReader(Path("run/learning_curve.csv").read_text().splitlines())
    assert [row["real_steps"] for row in curve] == ["350", "400"] and Path("run/learning_curve.png").exists()
    assert cli("control FetchReach --model run --episodes 1 --horizon 2").status == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("CartPole --agent mbpo", "--agent pets"),
        ("Pendulum --agent sac", "unknown agent"),
        ("Pendulum --steps 50", "random steps"),
        ("Pendulum --data slide.npz", "does not match"),
    ],
)
def test_learn_refuses_before_any_work(cli, slide, line, message):
    slide.save("slide.npz")
    result = cli(f"learn {line} --out run")
    assert result.status == 2 and message in result.err and not Path("run").exists()
