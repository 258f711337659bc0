"""An arm follows a sine, and picks up a load. A monitor notices, and the planner's model is adapted."""

from pathlib import Path

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure

import dynuq
from dynuq.agents import Planner, Tracking

STEP, NOISE = 0.05, 0.02  # in seconds, and in radians a second
LOAD = 0.8  # as a share of the arm's weight


class Arm(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float64)
    load = 0.0

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.angle, self.speed = self.np_random.uniform(-1.2, 1.2), 0.0
        return np.array([self.angle, self.speed]), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        torque = 20 * action[0] - 8 * (1 + self.load) * np.sin(self.angle) - 1.5 * self.speed
        self.speed += STEP * torque / (1 + self.load / 2) + self.np_random.normal(0, NOISE)
        self.angle += STEP * self.speed
        return np.array([self.angle, self.speed]), 0.0, False, False, {}


def sine(steps: np.ndarray) -> np.ndarray:
    return 0.6 + 0.3 * np.sin(2 * np.pi * STEP * steps / 2.5)


def track(
    model: dynuq.Model, monitor: dynuq.Monitor | None, third: int, seed: int
) -> tuple[np.ndarray, list]:
    """The error at each step, and the steps of the alarms. The load comes after a third of the steps."""
    planner = Planner(model, objective=Tracking({0: sine}), horizon=8, seed=seed)
    arm, angles, alarms = Arm(), [], []
    obs, _ = arm.reset(seed=10_000 + seed)
    for step in range(3 * third):
        arm.load = LOAD if step >= third else 0.0
        action, _ = planner.predict(obs, episode_start=step == 0)
        next_obs, *_ = arm.step(action)
        was_on = monitor and monitor.changed
        if monitor and monitor.update(obs, action, next_obs):
            if not was_on:
                alarms.append(step)
            if monitor.steps_changed >= 30:
                model = dynuq.adapt(model, monitor.recent())
                planner.set_model(model)
                monitor.set_model(model)
        obs = next_obs
        angles.append(arm.angle)
    return angles - sine(np.arange(1, 3 * third + 1)), alarms


def draw(errors: dict[str, np.ndarray], alarms: list[int], third: int, path: Path) -> None:
    figure = Figure(figsize=(7, 2.8), layout="constrained")
    axes = figure.subplots()
    for (name, own), colour in zip(errors.items(), ("#D55E00", "#0072B2"), strict=True):
        axes.plot(np.arange(third // 4, len(own)), own[third // 4 :], color=colour, linewidth=1.2, label=name)
    axes.axvline(third, color="black", linewidth=0.8, label="the load comes")
    axes.plot(alarms, errors["adapting"][alarms], "o", color="black", fillstyle="none", label="alarm")
    axes.set(xlabel="step", ylabel="tracking error (rad)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(path, dpi=130)


def main(transitions: int = 6000, third: int = 100, seed: int = 0, figure: Path | None = None) -> dict:
    """The tracking RMSE before the load and in the last third, and each alarm's delay."""
    data = dynuq.collect(gym.wrappers.TimeLimit(Arm(), 50), transitions, seed=seed).replace(rewards=None)
    train, val = data.split((0.75, 0.25), seed)
    model = dynuq.fit(train, val, activation="silu", width=48, layers=2, seed=seed)

    stale, _ = track(model, None, third, seed)
    adapting, alarms = track(model, dynuq.Monitor(model, val), third, seed)
    if figure:
        draw({"not adapting": stale, "adapting": adapting}, alarms, third, figure)
    parts = {"before": adapting[third // 4 : third], "adapted": adapting[-third:], "stale": stale[-third:]}
    rmse = {name: float(np.sqrt(np.mean(own**2))) for name, own in parts.items()}
    return rmse | {"alarms": [step + 1 - third for step in alarms]}


if __name__ == "__main__":
    print(main(figure=Path("adapting.png")))
