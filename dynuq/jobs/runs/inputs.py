"""The data of `train`, `compare` and `sweep`: read, split and checked."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from dynuq.errors import warn_of_data
from dynuq.jobs.runs.split import Origin, Part, load_parts
from dynuq.losses import OBJECTIVES
from dynuq.models.components.features import Features
from dynuq.models.components.matching import check_data
from dynuq.models.components.seen_rows import NOTABLE_SHARE
from dynuq.task import Task
from dynuq.training.config.settings import Config
from dynuq.training.data.checked import Source, TrainingData, choose_features
from dynuq.training.dynamics import features_for
from dynuq.training.recipes import data_recipe, dynamics_code_recipe


@dataclass(frozen=True)
class Inputs:
    """`features` have the Task as it is declared, and `data` has it as the data bears it out."""

    parts: dict[str, Part]
    features: Features
    data: TrainingData

    @classmethod
    def load(
        cls,
        files: tuple[Path, Path | None, Path | None],
        task: str | Task | None,
        config: Config,
        recorded: Collection[str],
    ) -> Self:
        """From the data, val and test files. It checks all that could otherwise fail after the training."""
        parts = load_parts(*files, config.split, config.seed, recorded)
        train, val = parts["train"], parts["val"]
        finds_object = config.discovers and config.target == "object"
        features = choose_features(train.data, task, "state" if finds_object else config.target)
        for name, path in zip(("val", "test"), files[1:], strict=True):
            if path:
                check_data(features, parts[name].data, f"'{path}'")
        # So that warnings number the rows as their files do.
        sources = [Source(f"'{Path(own.path).name}'", own.row_numbers) for own in (train.origin, val.origin)]
        data = TrainingData.check(train.data, val.data, task, sources=sources, robust=config.robust)
        if finds_object:
            features_for(data, config)
        if "test" in parts and (share := data.seen["training"].share_of(parts["test"].data)) >= NOTABLE_SHARE:
            warn_of_data(
                f"{share:.0%} of the test rows are also training rows, "
                "so test scores will flatter the model.\n"
                "Remove repeated episodes, or give test data of its own."
            )
        return cls(parts, features, data)

    @property
    def origins(self) -> dict[str, Origin]:
        return {name: part.origin for name, part in self.parts.items()}

    def content_recipe(self) -> dict[str, Any]:
        """What decides a model, and is neither a setting nor among the fields that make two Tasks equal."""
        recipe: dict[str, Any] = {}
        for name, role in (("train", "training"), ("val", "validation"), ("test", "held-out")):
            recipe |= data_recipe(role, self.parts[name].data if name in self.parts else None)
        task = self.data.task
        known = [
            name for name in ("reward", "terminated") if getattr(task, name) and name not in task.overruled
        ]
        recipe["rotations in the Task"] = [*task.quaternions, *task.sine_pairs]
        return recipe | {"physics": self.data.stated_physics.to_json(), "functions in the Task": known}

    def code_recipe(self, config: Config) -> dict[str, Any]:
        if config.loss in OBJECTIVES and not (config.network or config.prior):
            return {}
        features = features_for(self.data, config, as_stated=True)  # as a run from before `discover` has them
        return dynamics_code_recipe(config, features, self.data.train)
