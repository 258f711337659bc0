"""Minari datasets, through Minari's own storage classes."""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from minari.dataset.minari_storage import MinariStorage

from dynuq._support.files import reading
from dynuq._support.memory import check_data_fits
from dynuq.envs.making import make_env, task_of_spec
from dynuq.envs.timing import time_step_of
from dynuq.errors import InputError
from dynuq.formats.files.array_files import HDF5_DAMAGE, hdf5_arrays
from dynuq.formats.observations import Flat, flatten, with_achieved
from dynuq.formats.steps.resets import without_next
from dynuq.task import Task
from dynuq.tasks.resolve import ENV_IDS
from dynuq.transitions import Transitions

_DAMAGE = (*HDF5_DAMAGE, AssertionError, AttributeError, NotImplementedError)


def read_minari(folder: Path) -> Transitions:
    """`folder` is the dataset's, its `data`, or one further up that holds no other dataset."""
    path = _metadata_file(folder)
    with reading(path, "Minari", _DAMAGE):
        metadata = json.loads(path.read_text("utf-8-sig"))
        if not {"observation_space", "action_space"} <= metadata.keys():
            raise InputError(
                "it does not store its spaces, and Minari would run code that it names to find them.\n"
                "Write it again with a current Minari."
            )
        try:
            storage = MinariStorage.read(path.parent)
        except ImportError as error:
            raise InputError(f"its format needs another package.\n{error}") from None
        if not storage.total_episodes:
            raise InputError("the dataset has no episodes.")
        spec = json.loads(metadata.get("env_spec") or "{}")
        task = task_of_spec(spec, storage.observation_space, storage.action_space)
        count, in_hdf5 = storage.total_episodes, metadata["data_format"] == "hdf5"

    with reading(path.with_name("main_data.hdf5") if in_hdf5 else path, "Minari", _DAMAGE):
        _check_size(path.parent, in_hdf5)
        columns, names = defaultdict(list), dict[str, Any]()
        for episode in storage.get_episodes(range(count)):
            if not len(episode["rewards"]):
                continue
            observations, actions = flatten(episode["observations"]), flatten(episode["actions"])
            names = {"observation_names": observations.names, "action_names": actions.names}
            for name, values in _rows(episode, observations, actions.values).items():
                columns[name].append(values)
        task = replace(task, **{key: own for key, own in names.items() if own})
        arrays: dict[str, Any] = {name: np.concatenate(parts) for name, parts in columns.items()}
        lost, achieved = arrays.pop("lost"), (arrays.pop("achieved", None), arrays.pop("next_achieved", None))
        meta = {"minari": metadata.get("dataset_id")}
        data = Transitions(**arrays, task=task, meta=meta, step_seconds=_step_seconds(task, spec))
        data = with_achieved(data, *achieved)
        return without_next(data, lost) if lost.any() else data


def _rows(episode: dict, states: Flat, actions: np.ndarray) -> dict[str, np.ndarray]:
    """An episode may lack its final observation. Its last row is then marked `lost`."""
    terminals, timeouts = (np.array(episode[key], dtype=bool) for key in ("terminations", "truncations"))
    steps, seen = np.arange(len(actions)), len(states.values)
    lengths = {len(each) for each in (episode["rewards"], terminals, timeouts, actions)}
    if len(lengths) > 1 or seen - len(steps) not in (0, 1):
        raise InputError(
            f"episode {episode['id']} has {seen} observations, {len(steps)} actions, "
            f"{len(episode['rewards'])} rewards and {len(terminals)} terminations.\n"
            "Write the dataset again without it."
        )
    timeouts[-1], following = True, np.minimum(steps + 1, seen - 1)
    rows = {"observations": states.values[steps], "actions": actions, "rewards": episode["rewards"]}
    rows |= {"next_observations": states.values[following], "lost": steps + 1 == seen}
    rows |= {"terminals": terminals, "timeouts": timeouts & ~terminals}
    if states.goals is None or states.achieved is None:
        return rows
    achieved = {"achieved": states.achieved[steps], "next_achieved": states.achieved[following]}
    return rows | achieved | {"desired_goals": states.goals[steps]}


def _step_seconds(task: Task, spec: dict[str, Any]) -> float | None:
    """Only a built-in environment is made to ask it, since the code that a file names is never run."""
    if ENV_IDS.get(task.name) != spec.get("id", ""):
        return None
    with suppress(InputError), make_env(task.name) as env:
        step = time_step_of(env)
        return step.seconds if step else None
    return None


def _metadata_file(folder: Path) -> Path:
    for pattern in ("metadata.json", *(f"{'*/' * depth}data/metadata.json" for depth in range(5))):
        found = sorted(folder.glob(pattern))
        if len(found) == 1:
            return found[0]
        if found:
            listed = ", ".join(str(path.parents[1]) for path in found[:5])
            raise InputError(f"'{folder}' holds {len(found)} Minari datasets.\nName one, such as: {listed}.")
    raise InputError(
        f"'{folder}' is a folder that holds neither a Minari dataset nor CSV files. Name a dataset file."
    )


def _check_size(folder: Path, in_hdf5: bool) -> None:
    """The size counts double, because each observation is also held as a next observation."""
    if in_hdf5:
        with h5py.File(folder / "main_data.hdf5", "r") as file:
            check_data_fits(2 * sum(array.nbytes for array in hdf5_arrays(file).values()))
    else:
        check_data_fits(2 * sum(path.stat().st_size for path in folder.rglob("*")))
