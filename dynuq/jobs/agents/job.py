"""The options of `learn` and `offline` for one agent, and the agent that they stand for."""

import json
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from dynuq._support.claims import Work, claim_work
from dynuq.agents import MBPO, MOPO, PETS
from dynuq.agents.online.refits import config_of
from dynuq.jobs.agents.record import CHECKPOINT, WRITES, Record
from dynuq.models.components.features import Features
from dynuq.task import Space, Task
from dynuq.training.engine.members.hardware import choose_device
from dynuq.training.recipes import data_recipe, dynamics_code_recipe, task_recipe
from dynuq.transitions import Transitions

AGENTS: dict[str, Any] = {"pets": PETS, "mbpo": MBPO, "mopo": MOPO}

_MADE_UP_ROWS = 512


@dataclass(frozen=True)
class LearningJob:
    """One agent and one seed. MOPO learns from `data` alone, and an `env` only measures it.

    Attributes:
        steps: To take in all, not counting `data`. MOPO's are gradient updates.
        model: A trained model's folder or file, for MOPO.
        settings: The agent's keywords, as plain data.
        episodes: Those on which the final agent is measured.
        label: Of a run among others at the same time, whose progress is shown in plain lines.
    """

    env: str | None
    out: Path
    _: KW_ONLY
    kind: str = "pets"
    steps: int = 5000
    action_repeat: int = 1
    data: Path | None = None
    model: Path | None = None
    task: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    envs: int | None = None
    episodes: int = 10
    eval_every: int | None = None
    eval_episodes: int = 10
    tensorboard: Path | None = None
    video: Path | None = None
    seed: int = 0
    device: str = "auto"
    resume: bool = False
    overwrite: bool = False
    label: str = ""

    @property
    def resumes(self) -> bool:
        return self.resume and (self.out / CHECKPOINT).exists()

    @property
    def model_settings(self) -> Mapping[str, Any]:
        return self.settings.get("model_settings", {})

    def claim(self) -> AbstractContextManager[Work]:
        return claim_work(self.out, WRITES, [CHECKPOINT], self.overwrite, self.resume)

    def record(self) -> Record:
        """That of the run to resume, if the options are the same, or else a new one."""
        record = Record.read(self.out) if self.resumes else Record()
        record.add_to_recipe(
            {
                "agents": self.kind,
                "values of --seed": self.seed,
                "values of --task": self.task,
                "configurations": json.dumps(self.settings, sort_keys=True),
            }
        )
        return record

    def agent(self, record: Record, data: Transitions | None, env: Any = None, **arguments: Any) -> Any:
        """The agent to resume, or else a new one, whose constructor also gets `arguments`."""
        record.add_to_recipe(data_recipe("given", data))
        kind, device = AGENTS[self.kind], choose_device(self.device)
        arguments |= {} if env is None else {"env": env}
        if not self.resumes:
            return kind(
                **arguments, task=self.task, data=data, seed=self.seed, device=device, **self.settings
            )
        agent = kind.load(self.out / CHECKPOINT, env, device=device, task=self.task)
        # Loading reseeds, which would replay the first episodes.
        agent.set_random_seed((self.seed * 1_000_003 + agent.num_timesteps) % 2**31)
        record.act_by_latest(agent)
        return agent

    def code_recipe(self, task: Task, data: Transitions | None) -> dict[str, Any]:
        """What the functions of the Task and of the model compute. Without data, `task` needs its spaces."""
        rows, config = data or _made_up(task), config_of(self.model_settings)
        features = replace(Features.choose(rows, task, "state"), history=config.history or 0)
        return task_recipe(task, rows) | dynamics_code_recipe(config, features, rows)


class Setup(NamedTuple):
    """An agent that is ready to learn, and the environments that measure it.

    Attributes:
        eval_every: Steps between evaluations, or 0 for none.
        borrows_env: It is evaluated in its own environment, so that has to wait for an episode's end.
    """

    agent: Any
    test_envs: list[gym.Env]
    eval_every: int = 0
    borrows_env: bool = False


def _made_up(task: Task) -> Transitions:
    rng = np.random.default_rng(0)

    def drawn(space: Space | None) -> np.ndarray:
        assert space
        sizes = 10 ** rng.uniform(-2, 1, (_MADE_UP_ROWS, 1))
        values = (sizes * rng.uniform(-1, 1, (_MADE_UP_ROWS, space.size))).clip(space.low, space.high)
        return values.round() if space.discrete else values

    spaces = (task.observation_space, task.action_space, task.observation_space)
    return Transitions(*map(drawn, spaces), desired_goals=drawn(task.goal_space) if task.goal_space else None)
