import inspect
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from dynuq._support.files import check_output_file
from dynuq.cli.options import Command, Json, Overwrite, TaskName
from dynuq.errors import InputError
from dynuq.formats.columns.layout import Layout
from dynuq.report.records import to_json

if TYPE_CHECKING:
    from dynuq.transitions import Transitions

_SOURCES = (
    "CSV, xlsx, npz, npy, HDF5, MATLAB or Parquet files; a Minari or LeRobot dataset; "
    "or module:attribute for an SB3 buffer."
)


def _with_layout(command: Command) -> Command:
    """Give a command's `**layout` an option for each field of `Layout`, after its first two parameters."""
    added = []
    for field in fields(Layout):
        kind: Any = {bool: bool, type(None): int}.get(type(field.default), str)
        option = Annotated[kind | None, Option(f"--{field.name.replace('_', '-')}", **field.metadata)]
        added.append(
            inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option)
        )
    sources, out, *others, _ = inspect.signature(command).parameters.values()
    command.__signature__ = inspect.Signature([sources, out, *added, *others])  # type: ignore[attr-defined]
    return command


@_with_layout
def convert(
    sources: Annotated[list[Path], Argument(metavar="SOURCE...", help=_SOURCES)],
    out: Annotated[Path, Option(help="The dataset file to write (.npz).")],
    *,
    step_seconds: Annotated[
        float | None, Option(metavar="S", help="The time between two rows, if the source does not say it.")
    ] = None,
    every: Annotated[int | None, Option(metavar="N", help="Make each transition span N rows.")] = None,
    angles: Annotated[str | None, Option(metavar="COLS", help="The state's angles, in radians.")] = None,
    radians: Annotated[bool, Option("--radians", help="Angles beyond 2π are turns, not degrees.")] = False,
    scaled_actions: Annotated[
        bool | None,
        Option("--scaled-actions/--unscaled-actions", help="Whether an SB3 buffer holds actions in [-1, 1]."),
    ] = None,
    task: TaskName = None,
    overwrite: Overwrite = False,
    json: Json = False,
    **layout: Any,
) -> str:
    """Make a dataset of transitions that you already have."""
    from dynuq import formats
    from dynuq._support.references import load_reference
    from dynuq.formats.adjustments import adjusted
    from dynuq.formats.sources import expand

    check_output_file(out, overwrite)
    files = (file for source in sources for file in expand(source))
    if out.exists() and any(file.exists() and out.samefile(file) for file in files):
        raise InputError(f"'{out}' is a source, which converting would replace. Choose another --out.")
    module, _, attribute = str(sources[0]).rpartition(":")
    if len(sources) == 1 and module and attribute.isidentifier() and not sources[0].exists():
        buffer, limit = load_reference(str(sources[0])), layout["episode_length"]
        data = formats.from_replay_buffer(
            buffer, task=task, scaled_actions=scaled_actions, episode_length=limit
        )
    else:
        data = formats.read(sources, task=task, **layout)
    data = adjusted(data, step_seconds, every, angles, radians)
    data.save(out, overwrite=overwrite)

    facts = {"out": str(out), "transitions": len(data), "episodes": len(data.episode_ends())}
    if json:
        return to_json(
            facts | (data.time_step.to_json() if data.time_step else {}) | {"step_seconds": data.step_seconds}
        )
    details = {
        "Observation": data.task and ", ".join(data.task.observation_names),
        "Action": data.task and ", ".join(data.task.action_names) if data.actions.shape[1] else "none",
        "Episodes end by": data.meta.get("episode_ends"),
        "Time step": _time_step(data),
    }
    lines = [f"Wrote {len(data):,} transitions from {facts['episodes']:,} episodes to {out}"]
    return "\n".join(lines + [f"{label}: {used}" for label, used in details.items() if used])


def _time_step(data: "Transitions") -> str:
    remedy = "" if data.step_seconds else " (--step-seconds gives it in seconds)"
    if not (step := data.time_step):
        return f"unknown{remedy}"
    basis = f", by {data.meta['clock'] or 'the index'!r}" if "clock" in data.meta else ""
    return f"{step.size:g} {step.unit or ''}".strip() + basis + remedy
