"""Runs, sweeps and agents' jobs that earlier releases began, so that the same command goes on with them."""

from collections.abc import Collection, Mapping
from typing import Any

from dynuq.migrations.tasks import present_name

ALWAYS_HASHED = (
    *("target", "loss", "loss_function", "beta", "members", "head", "layers", "width", "activation", "seed"),
    *("initialization", "epochs", "effort", "batch_size", "drop_last", "learning_rate", "schedule", "split"),
    *("weight_decay", "dropout", "clip", "bootstrap", "patience", "validate_every", "calibrate", "precision"),
    *("device", "cuda_graph", "prior", "history", "unroll", "linear", "cubic", "search"),
)
"""The settings that the names of stored sweeps' runs are made of, even at their defaults. It never grows."""

_AGENT_RECIPE_NAMES = {
    "agent": "agents",
    "seed": "values of --seed",
    "task": "values of --task",
    "data": "given data",
    "model": "--model's training data",
    "configuration": "configurations",
}


def record_from_attributes(agent: Mapping[str, Any]) -> dict[str, Any]:
    """A job's record used to be among its agent's attributes. An agent that no command wrote has none."""
    former = {"configuration": "{}"} | agent.get("recipe", {"agent": None})
    recipe = {present: former[name] for name, present in _AGENT_RECIPE_NAMES.items() if name in former}
    if "env" in former:
        recipe["environments"] = present_name(former["env"])
    kept = {
        name: agent[name]
        for name in ("curve", "evaluations", "best_policy", "latest_policy")
        if name in agent
    }
    return kept | {"recipe": recipe | agent.get("inputs", {}), "steps": agent.get("num_timesteps", 0)}


def recipe_of_model(
    shown: Mapping[str, Any], settings: Collection[str], given: Collection[str], now: Mapping[str, Any]
) -> dict[str, Any]:
    """What to hold a command's recipe, `now`, against, if its finished model is too old to have one.

    Args:
        shown: The recipe that follows from the model's settings, data and Task.
        settings: The names of those that the model has stored.
        given: The names of those that the command gives.
    """
    recipe = dict(shown)
    if lacking := {"robust", "physics"} - {*settings}:  # it was trained without them
        recipe |= {f"values of {name}": "False" for name in lacking}
        for name in {*lacking, "calibrate"} - {*given}:  # their defaults have changed since
            del recipe[f"values of {name}"]
    if "optimizer" not in {*settings, *given}:  # a preset may have another by now
        del recipe["values of optimizer"]
    # The model's Task has followed the data, and the command's is as declared.
    followed = ["overruled", "derived", "angles", "time_limit"]
    if not now["Task fields"]["object_position"]:
        followed += ["object_position", "moving_above"]
    followed += [
        name
        for name in ("achieved_goal", "effector_position", "push_distance")
        if not now["Task fields"].get(name)
    ]
    own = {name: value for name, value in shown["Task fields"].items() if name not in followed}
    declared = {name: value for name, value in now["Task fields"].items() if name in followed}
    return recipe | {"Task fields": own | declared}


def recipe_of_sweep(header: Mapping[str, Any]) -> dict[str, Any]:
    """All that its `sweep.json` says of it. The first had no content and no physics."""
    physics = {"physics": header["physics"]} if "physics" in header else {}
    return dict(header["recipe"]) | header.get("content", {}) | physics


def sweep_has_physics(header: Mapping[str, Any]) -> bool:
    """One from before Tasks had any goes on without."""
    return "physics" in header


def sweep_discovers(header: Mapping[str, Any]) -> bool:
    """One from before `discover` goes on without, so that its runs compare."""
    return header.get("discovers", False)


def is_cross_fitted(scores: Mapping[str, Any]) -> bool:
    """A sweep used to score a recalibrated run on the rows that it was recalibrated on."""
    return scores.get("cross_fitted", False)
