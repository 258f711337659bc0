"""`Monitor`: an alarm for a system that no longer behaves like its model."""

from collections import deque
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from dynuq._support.arrays import as_array
from dynuq._support.validation import checked
from dynuq.errors import InputError
from dynuq.evaluation.monitoring.evidence import Errors, Yardstick, judged_rows
from dynuq.models.base import Model
from dynuq.models.components.matching import check_actions, check_data
from dynuq.tasks.observations import unpack
from dynuq.transitions import Transitions

_LEAST_ROWS, _KEPT_ROWS = 100, 5000
_HARMLESS_SHARE = 0.1  # of training rows; states at rest may repeat by themselves
_BEGUN, _NAMED = 0.2, 0.5  # shares of the threshold


class Monitor:
    """Takes one transition at a time, and says when the system no longer behaves like the model.

    Args:
        val: Transitions of the unchanged system, in their order, that the model has not been trained on. They
            should be like those that will be watched.
        false_alarms: The most alarms a step while nothing changes.

    Attributes:
        changed: Whether the alarm is on. It stays on until `reset` or `set_model`.
        steps_changed: How many transitions it has taken since the change began, by its estimate.
    """

    def __init__(self, model: Model, val: Transitions, *, false_alarms: float = 1e-5) -> None:
        if not (isinstance(model, Model) and isinstance(val, Transitions)):
            raise InputError(
                "a Monitor takes a dynuq.Model, and dynuq.Transitions that it has not trained on."
            )
        rate = checked("false_alarms", false_alarms, Annotated[float, Field(gt=0, le=0.1)])
        parts, features = (model.sound_rows(val, "val"), val.sound(robust=False)), model.features
        if (share := model.overlap(val).get("training", 0)) > _HARMLESS_SHARE:
            raise InputError(
                f"the model trained on {share:.0%} of val, so its errors there are too small.\n"
                "Use validation data."
            )
        if (count := len(judged_rows(model, parts[0]))) < _LEAST_ROWS:
            past = f", each after {features.history} in a row" if features.history else ""
            raise InputError(f"a Monitor needs {_LEAST_ROWS} transitions{past}; val has {count}.\nGive more.")
        sound, every = (Errors.along(model, part, judged_rows(model, part)) for part in parts)
        if not np.isfinite(sound.errors + sound.variances).all():
            raise InputError(
                "the model's predictions on val are not finite.\nUse data like its training data."
            )
        floor = model.variance_floor.cpu().numpy()
        self._yardstick = Yardstick.fit(sound, every, floor, features.history, rate)
        self._model, self._time_step = model, features.time_step or val.time_step
        self._rows: deque[tuple[np.ndarray, np.ndarray, np.ndarray]] = deque(maxlen=_KEPT_ROWS)
        self._in_a_row = 0
        self.reset()

    def reset(self) -> None:
        """Turn the alarm off, and forget the evidence."""
        self._sums = self._peaks = np.zeros(len(self._model.features.columns))
        self.changed, self.steps_changed = False, 0

    def set_model(self, model: Model) -> None:
        """Watch an adapted copy of the model from now on. The alarm is reset."""
        ours = self._model.features
        if not isinstance(model, Model) or model.features != ours:
            raise InputError(
                "set_model takes a copy of the monitor's model, as adapt gives.\nMake a new Monitor."
            )
        self._model = model
        self.reset()

    @property
    def evidence(self) -> float:
        """That of the target with the most. The alarm comes on at 1."""
        return float(self._sums.max())

    @property
    def columns(self) -> list[str]:
        """The names of those that have changed, the clearest first. It is empty while the alarm is off."""
        names = self._model.target_names
        return [names[d] for d in np.argsort(-self._peaks, kind="stable") if self._peaks[d] >= _NAMED]

    def update(self, obs: Any, action: Any, next_obs: Any) -> bool:
        """Take the next transition, and return `changed`.

        An episode begins wherever `obs` is not the last `next_obs`. The monitor keeps a model's history
        itself, and judges a step once that is known.
        """
        features = self._model.features
        row = (
            _vector("obs", unpack(obs, features.task)[0], features.observation_size),
            _vector("action", () if action is None else action, features.action_size),
            _vector("next_obs", unpack(next_obs, features.task)[0], features.observation_size),
        )
        check_actions(features, row[1], "the monitor was given")
        behind = self._in_a_row if self._rows and np.array_equal(self._rows[-1][2], row[0]) else 0
        if behind >= features.history:
            past = (each for back in range(features.history) for each in self._rows[-1 - back][:2])
            given = map(self._tensor, (np.concatenate([row[0], *past]), *row[1:]))
            increments = self._yardstick.increments(Errors.of(self._model, *given))[0]
            self._sums = np.maximum(self._sums + increments, 0)
        self._rows.append(row)
        self._in_a_row = behind + 1
        self.changed |= (evidence := self.evidence) >= 1
        self.steps_changed = self.steps_changed + 1 if self.changed or evidence > _BEGUN else 0
        if self.changed:
            self._peaks = np.maximum(self._peaks, self._sums)
        return self.changed

    def recent(self) -> Transitions:
        """The transitions since the change began, for `dynuq.adapt`. It keeps the last 5,000."""
        if not self.changed:
            raise InputError(
                "the alarm is off, so there are no rows from after a change.\nWait for update to be True."
            )
        rows = [*self._rows][-(self.steps_changed + self._model.features.history) :]
        meta = self._time_step and self._time_step.to_json()
        data = Transitions(*map(np.stack, zip(*rows, strict=True)), task=self._model.task, meta=meta)
        return data.replace(timeouts=~data.continues())

    def scan(self, data: Transitions) -> list[int]:
        """The rows of a recording at which the alarm would come on, if it were reset each time.

        This is much quicker than `update`, and leaves the monitor as it is.
        """
        if not isinstance(data, Transitions):
            raise InputError("scan takes dynuq.Transitions. For a file, use dynuq.Transitions.load(path).")
        check_data(self._model.features, data)
        rows, sums, alarms = judged_rows(self._model, data), np.zeros_like(self._sums), []
        for row, own in zip(
            rows, self._yardstick.increments(Errors.along(self._model, data, rows)), strict=True
        ):
            sums = np.maximum(sums + own, 0)
            if sums.max() >= 1:
                alarms.append(int(row))
                sums[:] = 0
        return alarms

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values[None]).to(self._model.device)


def _vector(name: str, values: Any, size: int) -> np.ndarray:
    """A copy, since an environment may reuse its arrays."""
    array = as_array(values)
    if array.dtype.kind not in "biuf" or array.size != size:
        raise InputError(
            f"update takes one transition, whose {name} has {size} numbers; got {list(array.shape)} of "
            f"{array.dtype}.\nFor many, use scan."
        )
    if not np.isfinite(array).all():
        raise InputError(
            f"{name} is not finite in column {np.isfinite(array).argmin()}.\nSkip this transition."
        )
    return array.astype(np.float64).ravel()
