"""A training's transitions, checked for bad readings, against their Task and against each other."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from dynuq.envs.physics_check import borne_out
from dynuq.envs.screening import screen
from dynuq.envs.tasks import complete_task, get_task
from dynuq.errors import warn_of_data
from dynuq.evaluation.excitation import poor_actions
from dynuq.glitches import Glitch, describe_glitches, mended, sound_rows, without_glitches
from dynuq.models.features import NO_TASK, Features
from dynuq.models.row_sample import NOTABLE_SHARE, RowSample
from dynuq.physics import Physics
from dynuq.task import Task
from dynuq.training.settings import Config
from dynuq.transitions import Transitions

_MOST_JOINED = 200_000  # rows; larger parts are screened one by one, which saves a copy
# From so many rows, a network can learn where a claim holds only nearly, such as at a table's edges. It then
# gets the ignored columns back, and only the first mirror.
_PLENTY = 400_000
_MOST_IMAGES = 4_000_000  # rows; beyond that, mirror images cost much memory and teach little


class Source(NamedTuple):
    """What a warning calls a part's rows: `name`, and their numbers there if the part was cut from it."""

    name: str
    rows: np.ndarray | None = None


PARTS = (Source("the training data"), Source("the validation data"))


@dataclass(frozen=True, eq=False)
class TrainingData:
    """`train` and `val` are as they were given.

    Attributes:
        task: What a model stores: the declared Task, as far as the data bears it out.
        given: The caller's Task, if any, whose functions say what need not be learned.
        glitches: Those of `train`, and those of `val`.
        stated_physics: The Task's or, where it shapes the inputs, that of a model that is trained further.
        cautions: As `Model.cautions`.
    """

    train: Transitions
    val: Transitions
    task: Task
    given: Task | None
    glitches: Sequence[list[Glitch]]
    seen: dict[str, RowSample]
    stated_physics: Physics
    cautions: Sequence[str] = ()

    @classmethod
    def check(
        cls,
        train: Transitions,
        val: Transitions,
        task: str | Task | None = None,
        *,
        features: Features | None = None,
        sources: Sequence[Source] = PARTS,
        robust: bool = True,
    ) -> Self:
        """Warns of what it finds. `features` are those of a model that is trained further."""
        shaped, features = features, features or choose_features(train, task, "state")
        features.check(train, "the training data")
        features.check(val, "the validation data")
        given = None if task is None else get_task(task)
        stored, glitches = _screened(train, val, features.task, given)
        outcome = "Training does without those values. If they are real, pass --no-robust (robust=False)."
        for source, own in zip(sources, glitches, strict=True):
            if own:
                found = describe_glitches(own, source.name, features.task, source.rows)
                warn_of_data(f"{found}\n{outcome if robust else 'They are kept, since robust is off.'}")
        seen = {"training": RowSample.of(train), "validation": RowSample.of(val)}
        if (share := seen["training"].share_of(val)) >= NOTABLE_SHARE:
            warn_of_data(
                f"{share:.0%} of the validation rows are also training rows, so validation scores flatter "
                "the model.\nRemove repeated episodes, or give validation data of its own."
            )
        if caution := poor_actions(stored, without_glitches(train, glitches[0])):
            warn_of_data(caution)
        physics = complete_task(stored, given).physics
        if shaped:
            physics = replace(shaped.physics, mirrors=physics.mirrors)
        elif len(train) >= _PLENTY:
            physics = replace(physics, mirrors=physics.mirrors[:1], ignored=())
        return cls(train, val, stored, given, glitches, seen, physics, [caution] if caution else [])

    @cached_property
    def physics(self) -> Physics:
        """The stated physics, as far as the training rows bear it out. It warns of the rest."""
        if not (physics := self.stated_physics):
            return physics
        features = Features.choose(self.train, replace(self.task, physics=physics), "state")
        physics, sentences = borne_out(physics, features, self.usable(robust=True)[0].with_known_next())
        for sentence in sentences:
            warn_of_data(
                f"the data contradicts the Task's physics: {sentence}\nTraining does without this claim."
            )
        too_many = len(self.train) * 2 ** len(physics.mirrors) > _MOST_IMAGES
        return replace(physics, mirrors=()) if too_many else physics

    @property
    def complete_task(self) -> Task:
        return complete_task(self.task, self.given)

    def usable(self, robust: bool) -> tuple[Transitions, Transitions]:
        """The training and the validation rows, without the glitches if `robust`."""
        if not robust:
            return self.train, self.val
        return without_glitches(self.train, self.glitches[0]), without_glitches(self.val, self.glitches[1])

    def for_dynamics(self, robust: bool) -> tuple[Transitions, Transitions]:
        """The training and the validation rows that show the dynamics.

        Sound rows stand in for the training part's glitches. Closing the gaps would change every batch, and
        with them the model, by as much as another seed does.
        """
        val = self.usable(robust)[1].with_known_next()
        train, glitches = mended(self.train, self.glitches[0] if robust else [])
        if wrong := sorted({each.row for each in glitches if each.array not in ("rewards", "desired_goals")}):
            rows, sound = np.arange(len(train)), np.flatnonzero(sound_rows(train, glitches))
            rows[wrong] = np.random.default_rng(0).choice(sound, len(wrong))
            train = train[rows]
        return train.with_known_next(), val


def hold_out(
    train: Transitions, val: Transitions | None, config: Config
) -> tuple[Transitions, Transitions, Sequence[Source]]:
    """Without `val`, the split's middle share of `train` is taken for it."""
    if val is not None:
        return train, val, PARTS
    training, held_out, unused = config.split
    first, second = train.split_rows((training + unused, held_out), config.seed)
    return train[first], train[second], [Source("the data", first), Source("the data", second)]


def choose_features(data: Transitions, task: str | Task | None, target: str) -> Features:
    if task is None:
        return Features.choose(data, data.task or NO_TASK, target)
    return Features.choose(data, get_task(task).with_spaces_of(data.task or NO_TASK), target)


def _screened(
    train: Transitions, val: Transitions, task: Task, given: Task | None
) -> tuple[Task, list[list[Glitch]]]:
    """A small validation part cannot show what is usual, so it is screened with the training part."""
    parts = [part.replace(task=None, sample_weights=None) for part in (train, val)]
    joined = len(train) + len(val) <= _MOST_JOINED and parts[0].arrays().keys() == parts[1].arrays().keys()
    glitches = []
    for data in [Transitions.join(parts)] if joined else parts:
        own = given and replace(given, derived=task.derived, angles=task.angles, time_limit=task.time_limit)
        found, task, disagreements = screen(data, task, own)
        glitches.append(found)
        for sentence in disagreements:
            warn_of_data(sentence)
    if not joined:
        return task, glitches
    later = [each._replace(row=each.row - len(train)) for each in glitches[0] if each.row >= len(train)]
    return task, [[each for each in glitches[0] if each.row < len(train)], later]
