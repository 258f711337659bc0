import json
from pathlib import Path

import numpy as np
import pytest
from stable_baselines3.common.callbacks import BaseCallback

import dynuq
from dynuq.agents import MOPO
from dynuq.envs.making import make_env
from dynuq.jobs.agents.measure import measure_policy

QUICK = "--epochs 2 --width 8 --episodes 1 --json"


@pytest.mark.slow
def test_it_learns_to_balance_from_random_steps_alone(pole, pole_model):
    agent = MOPO(pole, model=pole_model, batch_size=64, policy_kwargs={"net_arch": [32, 32]}, seed=0).learn(
        1500
    )
    assert len(pole) / len(pole.episode_ends()) < 10 and agent.dynamics is pole_model
    assert measure_policy([make_env("InvertedPendulum")], agent, 3, 0)["mean_return"] > 50


def test_data_without_a_task_needs_no_environment_and_a_callback_can_stop_it(pole, tmp_path):
    class Stop(BaseCallback):
        def _on_step(self):
            return self.num_timesteps < 7

    agent = MOPO(pole.replace(task=None), model_settings={"epochs": 2, "width": 8}, seed=0).learn(100, Stop())
    assert agent._n_updates == 7 and {*agent.dynamics.learned} == {"reward", "terminated"}
    assert agent.action_space.high == pole.actions.max()
    agent.save(tmp_path / "agent")
    loaded = MOPO.load(tmp_path / "agent")
    np.testing.assert_array_equal(
        *(each.predict(pole.observations, deterministic=True)[0] for each in (agent, loaded))
    )
    assert loaded.learn(3, reset_num_timesteps=False)._n_updates == 10 and loaded.penalty == agent.penalty


@pytest.mark.slow
def test_the_command_resumes_and_its_agent_collects(cli, pole):
    pole.save("pole.npz")
    line = f"offline pole.npz --out run {QUICK} --updates"
    first = cli(f"{line} 5").json
    assert (first["mean_return"], first["real_steps"]) == (None, 3000) and first["estimate"]["mean"] > 0
    assert (
        "--overwrite" in cli(f"{line} 9").err
        and "other values of --seed" in cli(f"{line} 9 --resume --seed 1").err
    )
    result = cli(f"{line} 9 --resume --env InvertedPendulum").json
    assert result["mean_return"] > 0 and json.loads(Path("run/result.json").read_text()) == result
    assert MOPO.load("run/agent.zip")._n_updates == 9
    assert cli("collect InvertedPendulum --policy run/agent.zip --transitions 20 --out more.npz").status == 0


@pytest.mark.slow
def test_the_command_takes_a_trained_model_and_goals(cli, slide, model):
    slide.save("slide.npz")
    model.save("model.safetensors")
    line = "offline slide.npz --model model.safetensors --updates 5 --env ObjectSlide --episodes 2 --json"
    assert cli(f"{line} --out run --penalty 3").json["success_rate"] is not None
    agent = MOPO.load("run/agent.zip")
    assert agent.penalty == 3 and agent.dynamics.config == model.config


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("unpaid.npz", "needs the rewards"),
        ("cart.npz", "continuous actions"),
        ("pole.npz --env Pendulum", "does not match"),
        ("pole.npz --model slide.safetensors", "does not match"),
        ("pole.npz --model slide.safetensors --width 3", "already trained"),
        ("pole.npz --updates 0", "--updates"),
        ("pole.npz --penalty nan", "finite"),
    ],
)
def test_the_command_refuses_before_any_work(cli, pole, model, line, message):
    pole.save("pole.npz")
    pole.replace(rewards=None).save("unpaid.npz")
    dynuq.collect("CartPole", 50).save("cart.npz")
    model.save("slide.safetensors")
    result = cli(f"offline {line} --out run")
    assert result.status == 2 and message in result.err and not Path("run").exists()
