"""Options that several commands share."""

import inspect
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from typer import Argument, Option

from dynuq.training.config.settings import SETTINGS

Command = TypeVar("Command", bound=Callable[..., Any])

Json = Annotated[bool, Option("--json", help="Print one JSON value in place of text.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an existing output.")]
Resume = Annotated[bool, Option("--resume", help="Go on with the same command, if it was interrupted.")]
Seed = Annotated[int, Option(help="Decides every random number.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on the Dask cluster with this scheduler, not here.")
]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]

Env = Annotated[str, Argument(metavar="ENV", help="ObjectSlide, FetchPickAndPlace or any Gymnasium id.")]
ActionRepeat = Annotated[int, Option(min=1, help="Steps of the environment for which each action is held.")]
Data = Annotated[
    Path, Argument(metavar="DATA", help="An npz or HDF5 file, or a Minari dataset's id or folder.")
]
Val = Annotated[Path | None, Option(help="Validation data. With it, all of DATA trains.")]
Test = Annotated[Path | None, Option(help="Test data, in place of a part of DATA.")]
Other = Annotated[
    Path | None, Option(help="Data from another policy or a changed system, to see if it is detected.")
]
TaskName = Annotated[str | None, Option(help="A built-in Task's name, or module:attribute for your own.")]
Network = Annotated[str | None, Option(help="module:factory, for a model that was trained with it.")]
Prior = Annotated[str | None, Option(help="module:function, for a model that was trained with it.")]
ConfigFile = Annotated[Path | None, Option(help="A TOML file of settings. Options outrank it.")]


def with_settings(*left_out: str, hidden: Collection[str] = ()) -> Callable[[Command], Command]:
    """Give a command's `**settings` an option for the preset and for each setting. --help omits the `hidden`.

    They default to None, so that only those the user gave outrank the preset and the file.
    """

    def option(name: str, kind: Any, help: str) -> inspect.Parameter:
        annotation = Annotated[kind | None, Option(help=help, show_default=False, hidden=name in hidden)]
        return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)

    presets = "default, best, logs, paper or paper-fetch. The defaults shown are the first's."
    added = [option("preset", str, presets)]
    for name, setting in SETTINGS.items():
        default = setting.default
        if isinstance(default, tuple):
            default = ",".join(f"{share:g}" for share in default)
        if name not in left_out:
            shown = "" if default is None else f"  [default: {default}]"
            added.append(option(name, _plain_type(setting.type), setting.metadata["help"] + shown))

    def decorate(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        command.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        return command

    return decorate


def _plain_type(annotation: Any) -> Any:
    """What the command line parses a setting as. `Config` checks the rest."""
    if get_origin(annotation) in (Literal, tuple):
        return str
    return _plain_type(get_args(annotation)[0]) if get_args(annotation) else annotation
