"""What each of a file's columns is for."""

from collections.abc import Sequence
from difflib import get_close_matches
from typing import NamedTuple

from dynuq.errors import InputError
from dynuq.formats.columns.layout import Layout, matching, plain
from dynuq.transitions import EPISODE_MARKS

OWN_KEYS = ("desired_goals", "contacts", "next_unknown", "sample_weights", "moments")

# What a column is taken for if no option names one.
USUAL_NAMES = {
    "reward": ("rewards", "reward", "rews", "next.reward"),
    "env": ("env", "env_id", "env_index", "env_idx", "worker", "worker_id", "agent_id", "robot_id"),
    **EPISODE_MARKS,
}


class Chosen(NamedTuple):
    """`roles` has the column of the reward and of each kind of mark, and `others` all that remain."""

    obs: list[str]
    actions: list[str]
    next_obs: list[str]
    roles: dict[str, str]
    others: list[str]


def choose_columns(names: Sequence[str], layout: Layout) -> Chosen:
    obs = select(names, layout.obs_patterns(names), "--obs")
    actions = select(names, layout.action_patterns(names), "--actions")
    next_obs = _next_columns(names, layout, obs)
    if twice := [name for name in obs if name in (*actions, *next_obs)]:
        raise InputError(
            f"column {twice[0]!r} is chosen by --obs and by another option.\nNarrow the patterns."
        )
    roles, free = {}, [name for name in names if name not in (*obs, *actions)]
    for role, usual in USUAL_NAMES.items():
        if given := getattr(layout, role, ""):
            found = select(names, [given], f"--{role}")
            if len(found) > 1:
                raise InputError(f"--{role} takes one column, and {given!r} matches {listed(found)}.")
            roles[role] = found[0]
        elif found := matching(free, *usual):
            roles[role] = found[0]
    others = [name for name in free if name not in (*next_obs, *roles.values())]
    return Chosen(obs, actions, next_obs, roles, others)


def select(names: Sequence[str], patterns: Sequence[str], option: str) -> list[str]:
    """The names that match. Each pattern must match some."""
    for pattern in patterns:
        if not (found := matching(names, pattern)):
            nearest = get_close_matches(pattern, map(plain, names), n=1)
            hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
            raise InputError(f"it has no {pattern!r}.{hint}\nChoose {option} from: {listed(names)}.")
        if len({*map(plain, found)}) < len(found):
            raise InputError(f"two columns that match {pattern!r} have the same name. Rename one.")
    return matching(names, *patterns)


def listed(names: Sequence[str]) -> str:
    return ", ".join(filter(str.strip, [*names[:40], "…"] if len(names) > 40 else names))


def _next_columns(names: Sequence[str], layout: Layout, obs: list[str]) -> list[str]:
    named = {plain(name): name for name in names}
    usual = [named.get(f"next_{plain(name)}", "") for name in obs]
    if not layout.next_obs:
        return usual if all(usual) else []
    chosen = select(names, layout.next_obs, "--next-obs")
    if len(chosen) != len(obs):
        raise InputError(f"--obs chooses {len(obs)} columns and --next-obs {len(chosen)}. They go in pairs.")
    return usual if {*usual} == {*chosen} else chosen
