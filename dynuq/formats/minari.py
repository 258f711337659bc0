"""Minari datasets, through Minari's own storage classes."""

import json
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from minari.dataset.minari_storage import MinariStorage

from dynuq._support.files import reading
from dynuq._support.memory import check_data_fits
from dynuq.envs.making import task_of_spec
from dynuq.errors import InputError
from dynuq.formats.array_files import HDF5_DAMAGE, hdf5_arrays
from dynuq.formats.observations import flatten
from dynuq.transitions import Transitions


def read_minari(folder: Path) -> Transitions:
    """`folder` is the dataset's, its `data`, or one further up that holds no other dataset."""
    path = _metadata_file(folder)
    with reading(path, "Minari", (*HDF5_DAMAGE, AssertionError, AttributeError, NotImplementedError)):
        metadata = json.loads(path.read_text("utf-8-sig"))
        if not {"observation_space", "action_space"} <= metadata.keys():
            raise InputError(
                "it does not store its spaces, and Minari would run code that it names to find them.\n"
                "Write it again with a current Minari."
            )
        _check_size(path.parent, metadata["data_format"])
        try:
            storage = MinariStorage.read(path.parent)
        except ImportError as error:
            raise InputError(f"its format needs another package.\n{error}") from None
        if not storage.total_episodes:
            raise InputError("the dataset has no episodes.")

        columns, names = defaultdict(list), dict[str, Any]()
        for episode in storage.get_episodes(range(storage.total_episodes)):
            observations, actions = flatten(episode["observations"]), flatten(episode["actions"])
            names = {"observation_names": observations.names, "action_names": actions.names}
            for name, values in _rows(
                episode, observations.values, actions.values, observations.goals
            ).items():
                columns[name].append(values)
        spec = json.loads(metadata.get("env_spec") or "{}")
        task = task_of_spec(spec, storage.observation_space, storage.action_space)
        task = replace(task, **{key: own for key, own in names.items() if own})
        arrays: dict[str, Any] = {name: np.concatenate(parts) for name, parts in columns.items()}
        return Transitions(**arrays, task=task, meta={"minari": metadata.get("dataset_id")})


def _rows(
    episode: dict, states: np.ndarray, actions: np.ndarray, goals: np.ndarray | None
) -> dict[str, np.ndarray]:
    terminals, timeouts = (np.array(episode[key], dtype=bool) for key in ("terminations", "truncations"))
    if {len(states) - 1, len(episode["rewards"]), len(terminals), len(timeouts)} != {len(actions)}:
        raise ValueError(f"the arrays of episode {episode['id']} differ in length")
    timeouts[-1:] = True
    rows = {"observations": states[:-1], "actions": actions, "next_observations": states[1:]}
    rows |= {"rewards": episode["rewards"], "terminals": terminals, "timeouts": timeouts & ~terminals}
    return rows if goals is None else rows | {"desired_goals": goals[:-1]}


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


def _check_size(folder: Path, data_format: str) -> None:
    """The size counts double, because each observation is also held as a next observation."""
    if data_format == "hdf5":
        with h5py.File(folder / "main_data.hdf5", "r") as file:
            check_data_fits(2 * sum(array.nbytes for array in hdf5_arrays(file).values()))
    else:
        check_data_fits(2 * sum(path.stat().st_size for path in folder.rglob("*")))
