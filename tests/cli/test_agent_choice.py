from pathlib import Path

import pytest

from dynuq.jobs.agents.choice import choose_agent
from dynuq.jobs.agents.job import LearningJob


@pytest.mark.parametrize(
    ("env", "steps", "config", "kind"),
    [
        ("Hopper-v5", 5000, "", "mbpo"),
        ("Pendulum-v1", 1000, "", "pets"),
        ("CartPole-v1", 5000, "", "pets"),
        ("ObjectSlide", 5000, "", "pets"),
        ("Hopper-v5", 5000, "[planner]\nhorizon = 3", "pets"),
        ("Hopper-v5", 5000, "[agent.exploration]\nbursts = 0.1", "pets"),
        ("Hopper-v5", 5000, "[agent]\nrefit-every = 100", "mbpo"),
        ("Pendulum-v1", 1000, "[agent]\ngamma = 0.9", "mbpo"),
    ],
)
def test_learn_chooses_an_agent_and_says_which(env, steps, config, kind, tmp_path, capsys):
    (file := tmp_path / "agent.toml").write_text(config)
    assert choose_agent(LearningJob(env, tmp_path, steps=steps), None, file if config else None) == kind
    assert f"Learning with {kind.upper()}, since" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("out", [None, Path("run")])
def test_a_resumed_run_keeps_its_agent(cli, out):
    Path("a.toml").write_text("[agent]\nlearning_starts = 20")
    line = "learn InvertedPendulum-v5 --steps 21 --episodes 1 --epochs 1 --width 8 --config a.toml"
    assert cli(line + (f" --out {out}" if out else "")).status == 0
    longer = LearningJob("InvertedPendulum-v5", Path(), steps=9000, resume=True)
    assert choose_agent(longer, out, None) == "pets"
