"""What earlier releases pickled into an agent's file is still found."""

import pickle

import pytest

from dynuq import agents
from dynuq.migrations.agents import former_modules


@pytest.mark.parametrize(
    "path",
    [
        "optimizers.MPPI",
        "tracking.Tracking",
        "objectives.mean_cost",
        "exploration.Exploration",
        "planner.Planner",
    ],
)
def test_a_former_path_is_found_only_while_an_agent_is_loaded(path):
    module, name = path.split(".")
    pickled = f"cdynuq.agents.{module}\n{name}\n.".encode()
    with former_modules():
        assert pickle.loads(pickled) is getattr(agents, name)
    with pytest.raises(ModuleNotFoundError):
        pickle.loads(pickled)
