"""A log's rows as transitions, once they are in order and the episodes' ends are known."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dynuq.errors import InputError
from dynuq.formats.columns.choice import OWN_KEYS
from dynuq.formats.columns.table import Mask, Table
from dynuq.formats.steps.ends import Ends
from dynuq.formats.steps.order import Log
from dynuq.task import Task
from dynuq.tasks.observations import column_names
from dynuq.transitions import Transitions


def as_stored(log: Log, after: np.ndarray, ends: Ends) -> Transitions:
    """Each row is a transition, with the next observation `after`."""
    marks: dict[str, Any] = {"terminals": ends.terminal, "timeouts": ends.last & ~ends.terminal}
    return Transitions(**_arrays(log, True, 0), **marks, next_observations=after, task=_task(log.table))


def paired(log: Log, ends: Ends, wanted: np.ndarray, gaps: np.ndarray) -> Transitions:
    """Each row with its successor's observation. An episode's last row has no successor.

    It is kept if it is terminal, as D4RL's own loader does, since it has the ending and often the reward.

    Args:
        wanted: [B], the last rows to keep. Without actions they only record where their episodes ended.
        gaps: [B], true where rows are missing after this one. Episodes end there too.
    """
    ends = ends._replace(last=ends.last | gaps)
    if ends.last.all():
        raise InputError(
            f"by {ends.basis}, no episode has two rows, so there is no transition.\n"
            "--episode names a column that stays the same within an episode."
        )
    table, lag = log.table, int(log.table.layout.action_first)
    kept = ~ends.last | (wanted & table.has_numbers(table.chosen.actions, np.roll(wanted, lag)))
    arrays = _arrays(log, kept, lag)
    if not lag and (wanted & ~kept).any() and paid_only_at_the_end(table, ends).any():
        # The reward came with the final state, so it is that of the step before.
        rewards = arrays["rewards"]
        arrays["rewards"] = np.where(np.roll(wanted, -1)[:, None], np.roll(rewards, -1, axis=0), rewards)
    if gaps.any():
        arrays.setdefault("moments", np.arange(len(kept)))
    arrays = {name: values[kept] for name, values in arrays.items()}
    unknown = ends.last[kept]
    successors = np.flatnonzero(kept) + ~unknown
    closes = unknown | ~kept[successors]
    terminals = closes & ends.terminal[successors]
    arrays |= {"terminals": terminals, "timeouts": closes & ~terminals}
    arrays["next_unknown"] = unknown if unknown.any() else None
    return Transitions(**arrays, next_observations=log.states[successors], task=_task(table))


def of_each_step(table: Table, names: Sequence[str], used: Mask, lag: int) -> np.ndarray:
    """[B, k], in the row of the step's state. The table has them `lag` rows later."""
    values = table.numbers(names, np.roll(used, lag))
    return np.roll(values, -lag, axis=0) if lag else values


def paid_only_at_the_end(table: Table, ends: Ends) -> np.ndarray:
    """[B]: the last rows without which all rewards would be the same."""
    if "reward" not in table.chosen.roles:
        return np.zeros_like(ends.last)
    rewards = table.numbers([table.chosen.roles["reward"]], ~ends.last)[:, 0]
    usual = np.unique(rewards[~ends.last])
    return ends.last & (len(usual) == 1) & ~np.isin(rewards, [0, *usual[:1]])


def _arrays(log: Log, used: Mask, lag: int) -> dict[str, Any]:
    """A dataset's, with a row for each of the table's."""
    table, chosen = log.table, log.table.chosen
    arrays = {"observations": log.states, "actions": of_each_step(table, chosen.actions, used, lag)}
    if "reward" in chosen.roles:
        arrays["rewards"] = of_each_step(table, [chosen.roles["reward"]], used, lag)
    return arrays | {name: table.numbers([name], used) for name in OWN_KEYS if name in table.file.columns}


def _task(table: Table) -> Task | None:
    """It names the columns, unless they are only D4RL's matrices."""
    obs, actions = (
        column_names({name: table.values(name)[0].size for name in names if names != [usual]})
        for names, usual in ((table.chosen.obs, "observations"), (table.chosen.actions, "actions"))
    )
    return Task("", observation_names=obs, action_names=actions) if obs or actions else None
