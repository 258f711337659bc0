"""A table's rows as transitions, once they are in order and the episodes' ends are known."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dynuq.errors import InputError
from dynuq.formats.columns import OWN_KEYS, Chosen, ColumnReader, beside
from dynuq.formats.steps.ends import Ends
from dynuq.task import Task
from dynuq.transitions import Transitions


def as_stored(
    table: ColumnReader, chosen: Chosen, states: np.ndarray, after: np.ndarray, ends: Ends
) -> Transitions:
    """Each row is a transition, with the next observation `after`."""
    columns, task = _columns(table, chosen, states, np.ones_like(ends.last), lag=0)
    marks: dict[str, Any] = {"terminals": ends.terminal, "timeouts": ends.last & ~ends.terminal}
    return Transitions(**columns, **marks, next_observations=after, task=task)


def paired(
    table: ColumnReader,
    chosen: Chosen,
    states: np.ndarray,
    ends: Ends,
    wanted: np.ndarray,
    lag: int = 0,
    with_moments: bool = False,
) -> Transitions:
    """Each row with its successor's observation. An episode's last row has no successor.

    It is kept if it is terminal, as D4RL's own loader does, since it has the ending and often the reward.

    Args:
        wanted: [B], the last rows to keep, if they have actions.
        lag: How many rows later a step's action and reward stand.
    """
    if ends.last.all():
        raise InputError(
            f"by {ends.basis}, no episode has two rows, so there is no transition.\n"
            "--episode names a column that stays the same within an episode."
        )
    kept = ~ends.last | (wanted & _acts_in(np.roll(wanted, lag), table, chosen.actions))
    columns, task = _columns(table, chosen, states, kept, lag)
    if not lag and (wanted & ~kept).any() and paid_only_at_the_end(table, chosen, ends).any():
        # The reward came with the final state, so it is that of the step before.
        rewards = columns["rewards"]
        columns["rewards"] = np.where(np.roll(wanted, -1)[:, None], np.roll(rewards, -1, axis=0), rewards)
    if with_moments:
        columns.setdefault("moments", np.arange(len(kept)))
    unknown = ends.last[kept]
    successors = np.flatnonzero(kept) + ~unknown
    closes = unknown | ~kept[successors]
    terminals = closes & ends.terminal[successors]
    arrays = {name: values[kept] for name, values in columns.items()}
    arrays |= {"next_observations": columns["observations"][successors], "terminals": terminals}
    arrays["timeouts"] = closes & ~terminals
    if unknown.any():
        arrays["next_unknown"] = unknown
    return Transitions(**arrays, task=task)


def _columns(
    table: ColumnReader, chosen: Chosen, states: np.ndarray, kept: np.ndarray, lag: int
) -> tuple[dict[str, Any], Task | None]:
    """A dataset's arrays with a row for each of the table's, and the Task that names their columns."""
    actions = actions_of(table, chosen, kept, lag)
    columns = {"observations": states, "actions": actions}
    if "reward" in chosen.roles:
        columns["rewards"] = _of_the_step(table, chosen.roles["reward"], kept, lag)
    columns |= {name: table.numbers(name, kept) for name in OWN_KEYS if name in table.names}
    names: dict[str, Any] = {
        "observation_names": _names(table, chosen.obs, states),
        "action_names": _names(table, chosen.actions, actions),
    }
    return columns, Task("", **names) if any(names.values()) else None


def actions_of(table: ColumnReader, chosen: Chosen, kept: np.ndarray, lag: int) -> np.ndarray:
    """[B, A]. Those of rows that are not `kept` may be missing, and are then 0."""
    blocks = [_of_the_step(table, name, kept, lag) for name in chosen.actions]
    return beside(blocks or [np.zeros((len(kept), 0))])


def _of_the_step(table: ColumnReader, name: str, kept: np.ndarray, lag: int) -> np.ndarray:
    values = table.numbers(name, np.roll(kept, lag))
    return np.roll(values, -lag, axis=0) if lag else values


def paid_only_at_the_end(table: ColumnReader, chosen: Chosen, ends: Ends) -> np.ndarray:
    """[B]: the last rows without which all rewards would be the same."""
    if "reward" not in chosen.roles:
        return np.zeros_like(ends.last)
    rewards = table.numbers(chosen.roles["reward"], ~ends.last)[:, 0]
    usual = np.unique(rewards[~ends.last])
    return ends.last & (len(usual) == 1) & ~np.isin(rewards, [0, *usual[:1]])


def _acts_in(rows: np.ndarray, table: ColumnReader, actions: Sequence[str]) -> bool:
    """Whether all `rows` have actions. A terminal row without one only records where its episode ended."""
    if rows.any():
        try:
            for name in actions:
                table.numbers(name, rows)
        except InputError:
            return False
    return True


def _names(table: ColumnReader, names: Sequence[str], values: np.ndarray) -> list[str]:
    if names in (["observations"], ["actions"]):
        return []
    if len(names) == values.shape[1]:
        return [*names]
    widths = (table.unchecked(name)[0].size for name in names)
    return [
        f"{name}_{k}" if width > 1 else name
        for name, width in zip(names, widths, strict=True)
        for k in range(width)
    ]
