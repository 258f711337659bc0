"""Files that each hold some of the columns, such as states.csv and pushes.csv."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

from dynuq.errors import InputError
from dynuq.formats.columns.choice import OWN_KEYS, USUAL_NAMES
from dynuq.formats.columns.file import File
from dynuq.formats.columns.layout import Layout, matching, natural_order
from dynuq.formats.columns.table import Table
from dynuq.formats.steps.clock import Clock, find_clock

_USUAL_NAMES = (*chain(*USUAL_NAMES.values()), *OWN_KEYS, "next_*", "t", "time", "timestamp*")


def is_whole(file: File, layout: Layout) -> bool:
    """Whether it needs no other file beside it."""
    names = file.names
    may_act = layout.action_patterns(names) or layout.without_actions or len(names) > 1
    wanted = layout.input_patterns(names) + layout.given_patterns()
    return bool(may_act) and all(matching(names, pattern) for pattern in wanted)


def matched(parts: Sequence[File], layout: Layout) -> list[list[File]]:
    """The parts of each recording, with its states first. Files of a kind follow the order of their names."""
    kinds: dict[frozenset[str], list[File]] = defaultdict(list)
    for file in sorted(parts, key=lambda file: natural_order(file.paths[0])):
        wanted = (*layout.input_patterns(file.names), *layout.given_patterns(), *_USUAL_NAMES)
        held = {pattern for pattern in wanted if matching(file.names, pattern)}
        if not held and file.paths[0].suffix != ".npy":
            return [[file]]  # reading it alone says what it lacks
        # An npy file that no option names is one more column, as it would be in an npz file.
        kinds[frozenset(held or file.names)].append(file)
    if len({*map(len, kinds.values())}) > 1:
        few, many = min(kinds.values(), key=len), max(kinds.values(), key=len)
        raise InputError(
            f"{len(many)} files have the columns of '{many[0].paths[0]}', and {len(few)} those of "
            f"'{few[0].paths[0]}', so they cannot be read side by side.\nName as many files of each kind."
        )
    order = sorted(kinds, key=lambda held: layout.obs_patterns()[0] not in held)
    return [list(files) for files in zip(*map(kinds.get, order), strict=True)]


def merged(files: Sequence[File], layout: Layout) -> File:
    """A name that several files have is that of the first."""
    if len(files) == 1:
        return files[0]
    if any(file.sections is not None for file in files):
        raise InputError("a header comes again further down.\nPut each recording into files of its own.")
    clocks = [clock for file in files if (clock := _own_clock(file, layout))]
    if not all(clocks[0].agrees_with(clock) for clock in clocks[1:]):
        raise InputError(
            "by their clocks, their rows are of different times.\n"
            "Resample them to the same times, as pandas.merge_asof does."
        )
    columns = dict(files[0].columns)
    for file in files[1:]:
        columns |= {name: own for name, own in file.columns.items() if name not in columns}
    scalars = {name: value for file in files for name, value in file.scalars.items()}
    return File([file.paths[0] for file in files], columns, scalars)


def _own_clock(file: File, layout: Layout) -> Clock | None:
    held = tuple(each for each in layout.input_patterns(file.names) if matching(file.names, each))
    if not held or (layout.time and not matching(file.names, layout.time)):
        return None
    alone = Layout(
        held, ("none",), time=layout.time, time_axis=layout.time_axis, date_order=layout.date_order
    )
    return find_clock(Table(file, alone))
