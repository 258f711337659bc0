import csv
import json
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dynuq
from dynuq.agents import PETS

SMALL = """
[agent]
learning-starts = 60
refit_every = 60

[agent.exploration]
bursts = 0.2

[planner]
horizon = 3

[planner.optimizer]
candidates = 12
iterations = 1

[model]
members = 2
width = 16
epochs = 2
calibrate = false
"""


def rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


@pytest.fixture
def learn(cli):
    Path("small.toml").write_text(SMALL)
    return lambda more: cli(f"learn ObjectSlide --steps 180 --episodes 3 --config small.toml {more}")


def test_the_file_reaches_agent_planner_and_model_and_options_outrank_it(learn):
    assert learn("--width 8 --loss mm").status == 0
    agent = PETS.load("runs/ObjectSlide-pets/agent.zip")
    assert (agent.learning_starts, agent.exploration.bursts, agent.n_envs) == (60, 0.2, 2)
    assert (
        agent.planner_settings.items()
        >= {"horizon": 3, "optimizer": {"candidates": 12, "iterations": 1}}.items()
    )
    assert [agent.dynamics.config[name] for name in ("members", "width", "loss")] == [2, 8, "mm"]
    assert "other configurations" in learn("--resume").err


@pytest.mark.slow
def test_evaluations_are_logged_and_change_nothing_that_is_learned(learn):
    learn("--out quiet --eval-every 0")
    learn("--out watched --eval-every 60 --eval-episodes 2 --tensorboard logs")
    assert len({PETS.load(f"{out}/agent.zip").transitions.fingerprint() for out in ("quiet", "watched")}) == 1
    curve = rows("watched/evaluations.csv")
    assert [(row["real_steps"], row["episodes"]) for row in curve] == [
        ("60", "2"),
        ("120", "2"),
        ("180", "3"),
    ]
    logged = EventAccumulator("logs").Reload()
    assert [(each.step, each.value) for each in logged.Scalars("eval/mean_reward")] == [
        (int(row["real_steps"]), pytest.approx(float(row["return"]))) for row in curve
    ]
    assert {"rollout/success_rate", "model/val_ll"} <= {*logged.Tags()["scalars"]}


@pytest.mark.slow
def test_several_losses_and_seeds_are_one_command_that_resumes(learn):
    line = "--loss nll,beta-nll --beta 0.25 --seeds 2 --seed 5 --steps 120 --jobs 1 --out study --json"
    summaries = learn(line).json
    assert summaries == json.loads(Path("study/summary.json").read_text())
    runs = [run for summary in summaries for run in summary["each_seed"]]
    configs = [dynuq.DynamicsModel.load(f"study/{run['folder']}").config for run in runs]
    assert [(run["seed"], config["loss"]) for run, config in zip(runs, configs, strict=True)] == [
        (seed, loss) for loss in ("nll", "beta-nll") for seed in (5, 6)
    ]
    assert configs[-1]["beta"] == 0.25 and Path("study/learning_curve.png").exists()
    assert summaries[0]["mean_return"] == pytest.approx(sum(runs[0]["returns"] + runs[1]["returns"]) / 6)
    assert "--overwrite" in learn(line).err
    again = learn(f"{line} --resume").json
    assert [run["returns"] for each in again for run in each["each_seed"]] == [run["returns"] for run in runs]


@pytest.mark.slow
def test_fetchs_goals_in_the_air_are_counted_apart(cli):
    Path("small.toml").write_text(SMALL)
    result = cli("learn FetchPickAndPlace --steps 70 --episodes 8 --config small.toml --json").json
    env, first = dynuq.envs.making.make_env("FetchPickAndPlace"), dynuq.jobs.agents.measure.TEST_EPISODES
    starts = [env.reset(seed=first + number)[0] for number in range(8)]
    in_the_air = sum(each["desired_goal"][2] > each["achieved_goal"][2] + 0.005 for each in starts)
    assert 0 < in_the_air < 8
    assert result["goals"]["in the air"] == {"episodes": in_the_air, "successes": 0}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("horizon = 3", "outside a table"),
        ("[planer]", "planner"),
        ("[planner]\nhorizn = 3", "horizon"),
        ("[planner]\nhorizon = 'far'", "horizon must be"),
        ("[planner]\nhorizon = 0", "equal to 1"),
        ("[planner.optimizer]\ncandidates = 2", "as many candidates as elites"),
        ("[agent]\nseed = 1", "the command decides"),
        ("[agent]\nexploration = 0.1", "exploration"),
        ("[agent.exploration]\nbursts = 2", "bursts must be"),
        ("[model]\nseed = 1", "the command decides"),
        ("[model]\nwidht = 8", "width"),
        ("[model]\nloss = ['nll', 'nll']", "each loss once"),
    ],
)
def test_a_mistake_in_the_file_is_named_before_any_step(cli, text, message, monkeypatch):
    monkeypatch.setattr(PETS, "learn", None)
    Path("bad.toml").write_text(text)
    result = cli("learn Pendulum --config bad.toml --out run")
    assert result.status == 2 and message in result.err and not Path("run").exists()
