"""Blocks of episodes, rolled out by other processes or machines and taken back in order."""

import io
import math
import uuid
from collections.abc import Iterator
from contextlib import redirect_stderr
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Lock

import gymnasium as gym

from dynuq._support.children import WorkerLostError
from dynuq._support.workers import Cluster, Workers
from dynuq.collectors.policies import is_agent_file
from dynuq.collectors.rollouts import RolloutPlan, Rollouts, Rows

_ROWS_A_JOB = 500  # few enough that workers finish together, and enough to outweigh the messages

_running: dict[str, Rollouts] = {}
_one_at_a_time = Lock()  # a Dask worker may have threads, and rollouts seed the global generators


def on_workers(
    workers: Workers, rollouts: Rollouts, transitions: int, blocks: int, done: int
) -> Iterator[Rows]:
    """The blocks after the first `blocks`, of `done` rows, until there are enough.

    They run in rounds, since episodes vary in length.
    """
    shared = uuid.uuid4().hex, _portable(rollouts, isinstance(workers, Cluster))
    while done < transitions:
        block_rows = done / blocks if blocks else rollouts.longest_block
        wanted = range(blocks, blocks + math.ceil((transitions - done) / block_rows))
        size = math.ceil(min(_ROWS_A_JOB / block_rows, len(wanted) / max(workers.count, 1)))
        shares = [wanted[start : start + size] for start in range(0, len(wanted), size)]
        early: dict[int, Rows] = {}
        for index, result in workers.map(_roll_out, shared, shares):
            if isinstance(result, WorkerLostError):
                raise WorkerLostError(f"episodes could not be collected: {result}")
            early.update(zip(shares[index], result, strict=True))
            while rows := early.pop(blocks, None):
                blocks, done = blocks + 1, done + len(rows["actions"])
                yield rows


def _portable(rollouts: Rollouts, other_disk: bool) -> RolloutPlan:
    plan = rollouts.plan
    if isinstance(plan.env, str) and rollouts.spec:
        # An id that the caller registered is unknown to a fresh process. Its spec travels, with its wrappers.
        plan = replace(plan, env=partial(gym.make, rollouts.spec), action_repeat=1)
    if other_disk and is_agent_file(plan.policy):
        from dynuq.collectors.sb3 import load_agent

        plan = replace(plan, policy=load_agent(Path(plan.policy)))
    return plan


def _roll_out(shared: tuple[str, RolloutPlan], blocks: range) -> list[Rows]:
    """Making an environment can cost as much as many episodes, so a process keeps its last one."""
    token, plan = shared
    with _one_at_a_time:
        if token not in _running:
            while _running:
                _running.popitem()[1].close()
            with redirect_stderr(io.StringIO()):  # the caller has shown whatever this prints
                _running[token] = Rollouts(plan)
        return [_running[token].run(block) for block in blocks]
