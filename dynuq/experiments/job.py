"""What `train` and `compare` share: their inputs, their claim on the output, and going on after a stop."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dynuq._support.claims import check_same, claim_file, claim_folder
from dynuq._support.ownership import RUN
from dynuq.errors import DivergenceError, InputError
from dynuq.experiments.parts import Origin, Part, load_parts, origins_of
from dynuq.experiments.runs import read_run
from dynuq.models.dynamics import DynamicsModel
from dynuq.models.own_code import OwnCode
from dynuq.models.trained import model_path
from dynuq.task import Task
from dynuq.training.checkpoint import CHECKPOINT, Checkpoint
from dynuq.training.fitting import fit_many
from dynuq.training.hardware import choose_device
from dynuq.training.schedule import with_lengths
from dynuq.training.settings import MEANS, SEARCHED, SETTINGS, Config
from dynuq.training.training_data import TrainingData, choose_features


@dataclass(frozen=True)
class Job:
    """`settings` are `Config`'s, and the preset. An `out` that ends in .safetensors is a model alone."""

    data: Path
    out: Path
    settings: Mapping[str, Any]
    val: Path | None = None
    test: Path | None = None
    task: str | None = None
    config: Path | None = None
    overwrite: bool = False
    resume: bool = False

    @property
    def model_only(self) -> bool:
        return self.out.suffix == ".safetensors"

    @contextmanager
    def claim(self, writes: Sequence[str] = RUN) -> Iterator[Path]:
        """The checkpoint's folder. The checkpoint outlives the block only if there is work to go on with."""
        claim = claim_file if self.model_only else claim_folder
        with claim(self.out, self.overwrite or self.resume, CHECKPOINT, [*writes, CHECKPOINT]) as folder:
            try:
                yield folder
            except DivergenceError:
                (folder / CHECKPOINT).unlink(missing_ok=True)
                raise
            (folder / CHECKPOINT).unlink(missing_ok=True)

    def load(self, config: Config) -> dict[str, Part]:
        """The parts, with everything checked that could otherwise fail after the training."""
        choose_device(config.device)
        if self.val and self.settings.get("split"):
            raise InputError(
                "with --val all of DATA trains, so --split has no effect. Leave one of them out."
            )
        parts = load_parts(self.data, self.val, self.test, config.split, config.seed)
        features = choose_features(parts["train"].data, self.task, config.target)
        for name, path in (("val", self.val), ("test", self.test)):
            if path:
                features.check(parts[name].data, f"'{path}'")
        return parts

    def fit(
        self, folder: Path, parts: Mapping[str, Part], data: TrainingData, runs: Mapping[Path, Config]
    ) -> list[DynamicsModel | DivergenceError]:
        """A model for each run's path. If the job resumes and they are all there, they are only read."""
        train, val = parts["train"].data, parts["val"].data
        configs = [with_lengths(config, len(train), len(val)) for config in runs.values()]
        task = choose_features(train, self.task, configs[0].target).task
        fingerprint = train.fingerprint()

        def recipe(configs: Sequence[Config]) -> dict[str, Any]:
            return _recipe([config.stored() for config in configs], task, fingerprint, origins_of(parts))

        checkpoint = Checkpoint(folder, recipe(configs) | {"physics": data.stated_physics.to_json()})
        if not self.resume:
            checkpoint.path.unlink(missing_ok=True)
        elif not checkpoint.path.exists() and all(model_path(path).exists() for path in runs):
            return [
                _finished(path, config, recipe([config]), self.settings)
                for path, config in zip(runs, configs, strict=True)
            ]
        elif not checkpoint.path.exists() and not self.overwrite and any(folder.glob("[!.]*")):
            raise InputError(
                f"'{self.out}' holds neither a checkpoint nor these runs, so there is nothing to resume.\n"
                "Repeat its data and options, or choose another --out."
            )
        return fit_many(data, configs, progress=True, checkpoint=checkpoint)


def _finished(
    path: Path, config: Config, recipe: Mapping[str, Any], given: Mapping[str, Any]
) -> DynamicsModel:
    model, origins = read_run(path, OwnCode.of(config.network, config.prior))
    started = _recipe(
        [Config().stored() | model.config], model.features.task, model.data_fingerprint, origins
    )
    for name in {"robust", "physics"} - model.config.keys():  # it is older than that setting
        del started[f"values of {name}"]
    if given.get("calibrate") is None and not model.config["calibrate"]:  # as older runs are by default
        del started["values of calibrate"]
    for name in SEARCHED if config.search else ():
        if getattr(config, name) is None:
            del started[f"values of {name}"]
    # The model's Task has followed the data, and the recipe's is as declared.
    followed = ("overruled", "derived", "angles", "time_limit")
    own, now = (
        {name: value for name, value in each["Task fields"].items() if name not in followed}
        for each in (started, recipe)
    )
    check_same(started | {"Task fields": own}, {**recipe, "Task fields": now})
    return model


def _recipe(
    configs: Sequence[Mapping[str, Any]], task: Task, fingerprint: str, origins: Mapping[str, Origin]
) -> dict[str, Any]:
    """A run may go on elsewhere, so the device is not part of it."""
    settings = {
        f"values of {name}": ", ".join(
            dict.fromkeys(str(config.get(name)).strip("()[]") for config in configs)
        )
        for name in SETTINGS
        if name not in MEANS
    }
    held_out = {f"{name} data": origins[name].fingerprint for name in ("val", "test") if name in origins}
    data = {"training data": fingerprint} | held_out
    return {"numbers of runs": len(configs), **settings, **data, "Task fields": task.identity()}
