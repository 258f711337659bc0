"""Of the policies that `learn` has evaluated, the best one is what it leaves."""

from typing import Any


def consider(agent: Any, mean_return: float) -> None:
    """Remember the agent's present policy if it is as good as any before. It is kept in the agent's file."""
    best = vars(agent).get("best_policy")
    if agent.dynamics and (best is None or mean_return >= best["return"]):
        agent.best_policy = {
            "return": mean_return,
            "real_steps": agent.real_steps,
            "state": agent.policy_state(),
        }


def has_earlier_candidate(agent: Any) -> bool:
    best = vars(agent).get("best_policy")
    return best is not None and best["real_steps"] < agent.real_steps


def act_by_best(agent: Any) -> int:
    """The real steps from which that policy had learned. The latest is set aside, for a later resume."""
    agent.latest_policy = agent.policy_state()
    if not has_earlier_candidate(agent):
        return agent.real_steps
    agent.set_policy_state(agent.best_policy["state"])
    return agent.best_policy["real_steps"]


def act_by_latest(agent: Any) -> None:
    if state := vars(agent).pop("latest_policy", None):
        agent.set_policy_state(state)
