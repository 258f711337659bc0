"""A Task's rotations, the rates that its columns follow, and the boxes that it has."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dynuq.discovery.boxes import find_box
from dynuq.discovery.rates import Rate, RateFinder
from dynuq.discovery.rotations import find_quaternions, find_sine_pairs
from dynuq.physics import Box, Physics
from dynuq.task import Task
from dynuq.transitions import Transitions


class _Reading(NamedTuple):
    """A quaternion's columns as (w, x, y, z), and its rates in the body's or the world's frame."""

    columns: tuple[int, ...]
    in_world: bool
    rates: dict[int, Rate]

    @property
    def spin(self) -> tuple[int, ...]:
        """The three columns that are its rates in the body's frame, if there are such."""
        gains = [self.rates[k].gains for k in self.columns[1:] if k in self.rates]
        is_vector = [*map(len, gains)] == [1, 1, 1] and abs(self.agreement) == 3 and not self.in_world
        return tuple(column for own in gains for column in own) if is_vector else ()

    @property
    def agreement(self) -> int:
        """Taking another column for w changes the signs of two of the three gains."""
        return int(sum(np.sign(sum(rate.gains.values())) for rate in self.rates.values()))

    @property
    def inverted(self) -> "_Reading":
        """With two axes exchanged, body and world trade places, and the rates show no difference."""
        w, x, y, z = self.columns
        return _Reading((w, y, x, z), not self.in_world, self.rates)


def with_rotations(task: Task, data: Transitions) -> Task:
    """With the sine pairs and the quaternions of these sound rows, beside those that it states."""
    taken = {*task.rotation_columns, *task.circles, *task.derived, *sum(task.derived.values(), ())}
    pairs = find_sine_pairs(data, taken)
    task = replace(
        task,
        sine_pairs=[*task.sine_pairs, *pairs],
        radii={**task.radii, **{sine: radius for (sine, _), radius in pairs.items() if radius != 1}},
    )
    found = find_quaternions(data, {*taken, *task.rotation_columns})
    return replace(task, quaternions=[*task.quaternions, *found])


def with_kinematics(task: Task, stated: Task, data: Transitions) -> Task:
    """With its rates and boxes, and with those quaternions put in order that `stated` does not have."""
    finder = RateFinder(task, data)
    rates, readings, boxes = finder.of_columns(), list[_Reading](), list[Box]()
    heights = [column for column in rates if column not in (*task.rotation_columns, *task.circles)]
    for columns in task.quaternions:
        is_stated = columns in stated.quaternions
        reading = _best_reading(finder, [columns] if is_stated else _orders(columns, data))
        for each in [reading] if is_stated else [reading, reading.inverted]:
            if box := find_box(data, each.columns, heights):
                reading = each
                boxes.append(replace(box, spin=each.spin))
                break
        readings.append(reading)
        rates |= {column: rate.gains for column, rate in reading.rates.items()}
    found = Physics(boxes=boxes)
    if not task.physics.rates:
        in_world = [each.columns[0] for each in readings if each.in_world and each.rates]
        found = replace(found, rates=dict(sorted(rates.items())), world_rates=in_world)
    quaternions = [each.columns for each in readings]
    return replace(task, quaternions=quaternions, physics=task.physics.with_findings(found))


def _orders(columns: tuple[int, ...], data: Transitions) -> list[tuple[int, ...]]:
    """Each column as w, the largest first. Every order of the other three is as good as any."""
    sizes = np.abs(data.next_observations[:, columns]).mean(0)
    return [(columns[w], *columns[:w], *columns[w + 1 :]) for w in np.argsort(-sizes).tolist()]


def _best_reading(finder: RateFinder, orders: list[tuple[int, ...]]) -> _Reading:
    readings = [
        _Reading(columns, in_world, finder.of_quaternion(columns, in_world))
        for columns in orders
        for in_world in (False, True)
    ]
    explained = [sum(1 - rate.left for rate in each.rates.values()) for each in readings]
    best = [each for each, own in zip(readings, explained, strict=True) if own > max(explained) - 1e-6]
    return max(best, key=lambda each: abs(each.agreement))
