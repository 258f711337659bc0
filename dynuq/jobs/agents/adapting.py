"""Watch an environment while a planner acts in it, and adapt the planner's model after each alarm."""

from copy import deepcopy
from typing import Any

import gymnasium as gym

from dynuq.agents.planning.planner import Planner
from dynuq.envs.guard import Guarded
from dynuq.evaluation.monitoring.evidence import judged_rows
from dynuq.evaluation.monitoring.monitor import Monitor
from dynuq.models.base import Model
from dynuq.training.adaptation.adapt import adapt, check_adaptable
from dynuq.transitions import Transitions

_ROWS = 30  # from after a change, which are waited for


class Adapting(gym.Wrapper):
    """`alarms` has, for each, its "step", its "columns" and the step at which the model was "adapted"."""

    def __init__(self, env: gym.Env, planner: Planner, model: Model, val: Transitions) -> None:
        check_adaptable(model)
        super().__init__(Guarded(env))
        self._planner, self._model, self._monitor = planner, model, Monitor(model, val)
        self._steps = 0
        self.alarms: list[dict[str, Any]] = []

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        self._observation, info = self.env.reset(**options)
        return self._observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        before = deepcopy(self._observation)  # an environment may reuse its arrays
        result, monitor, was_on = self.env.step(action), self._monitor, self._monitor.changed
        self._steps += 1
        if monitor.update(before, action, result[0]) and not was_on:
            self.alarms.append({"step": self._steps, "columns": monitor.columns, "adapted": None})
        self._observation = result[0]
        # With a history, the first steps of each episode do not count.
        if monitor.changed and len(judged_rows(self._model, recent := monitor.recent())) >= _ROWS:
            self._model = adapt(self._model, recent)
            self._planner.set_model(self._model)
            monitor.set_model(self._model)
            self.alarms[-1]["adapted"] = self._steps
        return result
