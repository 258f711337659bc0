"""A training's transitions, checked for bad readings, against their Task and against each other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from dynuq.discovery.discover import mirrors_shown_again, with_columns, with_symmetries
from dynuq.errors import warn_of_data
from dynuq.evaluation.data_checks.excitation import poor_actions
from dynuq.evaluation.data_checks.symmetries import drop_false_claims
from dynuq.models.base import Model
from dynuq.models.components.features import NO_TASK, Features
from dynuq.models.components.matching import check_actions, check_columns
from dynuq.models.components.seen_rows import NOTABLE_SHARE, RowSample
from dynuq.physics import Physics
from dynuq.readings import warn_of_bad_readings
from dynuq.task import Task
from dynuq.tasks.resolve import get_task
from dynuq.tasks.settle import settle
from dynuq.training.config.settings import Config
from dynuq.transitions import Transitions

_MOST_JOINED = 200_000  # rows; larger parts are screened one by one, which saves a copy
_PLENTY = 400_000  # rows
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
        features: Of the whole state, with the Task as far as the data bears it out.
        declared: The Task before that.
        sound: The training and the validation rows that count, without their bad readings.
        stated_physics: The Task's or, where it shapes the inputs, that of a model that is trained further.
        cautions: As `Model.cautions`.
        discovers: False where the Task has been found already, or a training goes on that began without.
    """

    train: Transitions
    val: Transitions
    features: Features
    declared: Task
    sound: tuple[Transitions, Transitions]
    seen: dict[str, RowSample]
    stated_physics: Physics
    cautions: Sequence[str] = ()
    discovers: bool = True

    @classmethod
    def check(
        cls,
        train: Transitions,
        val: Transitions,
        task: str | Task | None = None,
        *,
        init: Model | None = None,
        sources: Sequence[Source] = PARTS,
        robust: bool = True,
        discovers: bool = True,
        remark: Callable[[str], None] = warn_of_data,
    ) -> Self:
        """Warns of what it finds.

        Args:
            init: A model that is trained further.
            remark: Is told what only another recording could mend.
        """
        declared = init.features if init else choose_features(train, task, "state")
        check_columns(declared, train, "the training data")
        check_columns(declared, val, "the validation data")
        parts = _screened(train, val)
        for part, source, role in zip(parts, sources, PARTS, strict=True):
            if robust:
                warn_of_bad_readings(part.bad_readings(), source.name, declared.task, source.rows)
            check_actions(declared, part.sound(robust).actions, f"{role.name} has")
        sound = (parts[0].sound(), parts[1].sound())
        whole = _joined(sound)
        settled = settle([whole] if whole else sound, declared.task, task)

        seen = {"training": RowSample.of(train), "validation": RowSample.of(val)}
        if (share := seen["training"].share_of(val)) >= NOTABLE_SHARE:
            remark(
                f"{share:.0%} of the validation rows are also training rows, so validation scores flatter "
                "the model.\nRemove repeated episodes, or give validation data of its own."
            )
        if caution := poor_actions(settled, sound[0]):
            remark(caution)
        if init:
            if discovers and "mirrors" in settled.physics.found:  # the system may have changed since
                mirrors = mirrors_shown_again(settled, sound[0].with_known_next())
                settled = replace(settled, physics=replace(settled.physics, mirrors=mirrors))
            found = {*declared.physics.found} - {"mirrors"} | {*settled.physics.found} & {"mirrors"}
            physics = replace(declared.physics, mirrors=settled.physics.mirrors, found=sorted(found))
        else:
            physics = physics_for(settled.physics, len(train))
        features = Features.choose(train, settled, "state")
        cautions = [caution] if caution else []
        return cls(train, val, features, declared.task, sound, seen, physics, cautions, discovers)

    @property
    def task(self) -> Task:
        return self.features.task

    @cached_property
    def physics(self) -> Physics:
        """The stated physics, as far as the training rows bear it out. It warns of the rest.

        What `discover` found in other data is tested too, and given up without a word.
        """
        whole, rows = self.stated_physics, self.sound[0].with_known_next()
        physics, sentences = drop_false_claims(whole.stated, self.features, rows)
        for sentence in sentences:
            warn_of_data(
                f"the data contradicts the Task's physics: {sentence}\nTraining does without this claim."
            )
        found = Physics(**{name: getattr(whole, name) for name in {*whole.found, "workspace"}})
        if self.discovers:
            found = drop_false_claims(found, self.features, rows)[0]
        return self._affordable(physics.with_findings(found))

    def features_to_train(self, config: Config, as_stated: bool = False) -> Features:
        """With the physics and, unless `as_stated`, with what `discover` adds to the Task."""
        if as_stated or not (config.discovers and self.discovers):
            return replace(self.features, physics=self.physics if config.physics else Physics())
        # Symmetries are judged on single steps, and a model with a history sees more than those show.
        task = self._with_columns if config.history or config.search else self._with_symmetries
        new = {name: own for name, own in vars(task.physics).items() if not getattr(self.task.physics, name)}
        physics = self.physics.with_findings(physics_for(Physics(**new), len(self.train)))
        return replace(self.features, task=task, physics=self._affordable(physics))

    @cached_property
    def _with_columns(self) -> Task:
        return with_columns(self.task, self.sound[0].with_known_next())

    @cached_property
    def _with_symmetries(self) -> Task:
        return with_symmetries(self._with_columns, self.sound[0].with_known_next())

    def _affordable(self, physics: Physics) -> Physics:
        too_many = len(self.train) * 2 ** len(physics.mirrors) > _MOST_IMAGES
        return replace(physics, mirrors=()) if too_many else physics

    def as_declared(self, history: int | None) -> Self:
        """Without anything that was found and, for a model with a history, without mirrors."""
        circles = {
            column: own for column, own in self.task.circles.items() if column in self.declared.circles
        }
        features = replace(self.features, task=self.task.with_circles(circles).with_rotations_of(NO_TASK))
        physics = replace(self.stated_physics, mirrors=()) if history else self.stated_physics
        return replace(self, features=features, stated_physics=physics, discovers=False)

    def usable(self, robust: bool) -> tuple[Transitions, Transitions]:
        """The training and the validation rows that count. Without `robust`, bad readings do too."""
        return self.sound if robust else (self.train.sound(robust=False), self.val.sound(robust=False))

    def for_dynamics(self, robust: bool) -> tuple[Transitions, Transitions]:
        """Those of them that show the dynamics."""
        train, val = self.usable(robust)
        return train.with_known_next(), val.with_known_next()


def physics_for(physics: Physics, rows: int) -> Physics:
    """From plenty of rows, a network can learn where a claim holds only nearly, such as at a table's edges.

    It then gets the ignored columns back, and only the first mirror.
    """
    return replace(physics, mirrors=physics.mirrors[:1], ignored=()) if rows >= _PLENTY else physics


def hold_out(data: Transitions, config: Config) -> tuple[Transitions, Transitions]:
    """Of the rows that count, the split's middle share validates, and the others train."""
    if config.robust:
        warn_of_bad_readings(data.bad_readings(), "the data", data.task)
    training, held_out, unused = config.split
    train, val = data.sound(config.robust).split((training + unused, held_out), config.seed)
    return train, val


def choose_features(data: Transitions, task: str | Task | None, target: str) -> Features:
    if task is None:
        return Features.choose(data, data.task or NO_TASK, target)
    return Features.choose(data, get_task(task).with_spaces_of(data.task or NO_TASK), target)


def _screened(train: Transitions, val: Transitions) -> tuple[Transitions, Transitions]:
    """A small validation part cannot show what is usual, so it is screened with the training part."""
    if (train.is_screened() and val.is_screened()) or not (whole := _joined((train, val))):
        return train, val
    first, second = (whole.part(rows) for rows in np.split(np.arange(len(whole)), [len(train)]))
    return train.with_bad_readings(first.bad_readings()), val.with_bad_readings(second.bad_readings())


def _joined(parts: Sequence[Transitions]) -> Transitions | None:
    """None if they are too large to copy, or hold different arrays."""
    optional = {"next_unknown", "sample_weights", "moments"}
    kinds = {frozenset(part.arrays().keys() - optional) for part in parts}
    if sum(map(len, parts)) > _MOST_JOINED or len(kinds) > 1:
        return None
    return Transitions.join([part.replace(task=None) for part in parts])
