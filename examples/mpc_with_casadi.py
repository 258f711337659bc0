"""Model-predictive control with CasADi's IPOPT, on a learned model, swings the real pendulum up."""

import casadi
import gymnasium as gym
import numpy as np

import dynuq

MOST_TORQUE = 2.0


def optimal_control(step: casadi.Function, horizon: int) -> casadi.Function:
    """(an observation, guessed states, guessed torques) -> the best states [3, H] and torques [1, H]."""
    problem = casadi.Opti()
    start, states, torques = problem.parameter(3), problem.variable(3, horizon), problem.variable(1, horizon)
    predicted, _ = step.map(horizon)(casadi.horzcat(start, states[:, :-1]), torques)
    problem.subject_to(states == predicted)
    problem.subject_to(problem.bounded(-MOST_TORQUE, torques, MOST_TORQUE))

    cos, sin, speed = casadi.vertsplit(states)
    away = casadi.sumsqr(cos - 1) + casadi.sumsqr(sin)
    problem.minimize(away + 0.02 * casadi.sumsqr(speed) + 0.001 * casadi.sumsqr(torques))
    options = {"print_level": 0, "sb": "yes", "max_iter": 30, "tol": 1e-3, "mu_init": 1e-2}
    problem.solver("ipopt", {"print_time": False, "detect_simple_bounds": True}, options)
    return problem.to_function("plan", [start, states, torques], [states, torques])


def main(
    transitions: int = 4000, episodes: int = 3, steps: int = 200, horizon: int = 25, seed: int = 0
) -> float:
    # IPOPT needs second derivatives, so the network is smooth and small.
    data = dynuq.collect("Pendulum-v1", transitions, seed=seed)
    model = dynuq.fit(data, activation="silu", members=2, layers=2, width=32, seed=seed)
    plan = optimal_control(model.to_casadi(), horizon)

    env, total = gym.make("Pendulum-v1"), 0.0
    for episode in range(episodes):
        obs, _ = env.reset(seed=10_000 + seed + episode)
        states, torques = np.tile(obs[:, None], horizon), np.zeros((1, horizon))
        for _ in range(steps):
            states, torques = (each.full() for each in plan(obs, states, torques))
            obs, reward, *_ = env.step(torques[:, 0])
            total += reward
            # What is left of this plan is the guess for the next.
            states, torques = (np.c_[each[:, 1:], each[:, -1]] for each in (states, torques))
    return total / episodes


if __name__ == "__main__":
    print(f"Return in the real environment: {main():.0f}. Random actions get about -1,200.")
