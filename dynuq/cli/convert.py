from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from dynuq._support.files import check_output_file
from dynuq.cli.options import Json, Overwrite, TaskName
from dynuq.errors import InputError
from dynuq.report.records import to_json

if TYPE_CHECKING:
    from dynuq.transitions import Transitions

_SOURCES = (
    "CSV, xlsx, npz, npy, HDF5, MATLAB or Parquet files; a Minari or LeRobot dataset; "
    "or module:attribute for an SB3 buffer."
)


def _column(help: str, metavar: str = "COL") -> Any:
    return Option(help=help, metavar=metavar)


def convert(
    sources: Annotated[list[Path], Argument(metavar="SOURCE...", help=_SOURCES)],
    out: Annotated[Path, Option(help="The dataset file to write (.npz).")],
    obs: Annotated[
        str | None, _column("The state's columns, by name or pattern: 'pos*,vel*'.", "COLS")
    ] = None,
    actions: Annotated[
        str | None, _column("The action's columns, or none for a system without input.", "COLS")
    ] = None,
    next_obs: Annotated[
        str | None, _column("The next state's. By default the next row holds it.", "COLS")
    ] = None,
    reward: Annotated[str | None, _column("The reward.")] = None,
    episode: Annotated[str | None, _column("A column that changes where a new episode starts.")] = None,
    done: Annotated[str | None, _column("A column that is true in each episode's last row.")] = None,
    terminal: Annotated[str | None, _column("True where the environment ended an episode.")] = None,
    timeout: Annotated[str | None, _column("True where an episode was cut short.")] = None,
    episode_length: Annotated[int | None, Option(help="An episode also ends after so many rows.")] = None,
    one_episode: Annotated[bool, Option("--one-episode", help="Each file is one episode.")] = False,
    envs: Annotated[
        int | None, Option(metavar="N", help="The rows are of N environments that take turns.")
    ] = None,
    time: Annotated[str | None, _column("The clock, if it has no usual name, or none to do without.")] = None,
    step_seconds: Annotated[
        float | None, Option(metavar="S", help="The time between two rows, if the source does not say it.")
    ] = None,
    date_order: Annotated[str | None, Option(help="dmy, mdy or ymd, where the dates leave doubt.")] = None,
    time_axis: Annotated[
        int | None, Option(help="The states' axis of time, where an array leaves doubt.")
    ] = None,
    every: Annotated[int | None, Option(metavar="N", help="Make each transition span N rows.")] = None,
    angles: Annotated[
        str | None, _column("The state's columns that wrap around, in radians.", "COLS")
    ] = None,
    radians: Annotated[
        bool, Option("--radians", help="Angles beyond 2π count whole turns, and are not degrees.")
    ] = False,
    scaled_actions: Annotated[
        bool | None,
        Option("--scaled-actions/--unscaled-actions", help="Whether an SB3 buffer holds actions in [-1, 1]."),
    ] = None,
    action_first: Annotated[
        bool, Option("--action-first", help="Each row's action led to its state, and does not follow it.")
    ] = False,
    sep: Annotated[str | None, Option(help="Between cells, if not a comma, a semicolon or a tab.")] = None,
    decimal: Annotated[str | None, Option(help="The decimal mark, where the numbers leave doubt.")] = None,
    encoding: Annotated[str, Option(help="Of a CSV file.")] = "utf-8",
    task: TaskName = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> str:
    """Make a dataset of transitions that you already have."""
    from dynuq import formats
    from dynuq._support.references import load_reference
    from dynuq.formats.adjustments import adjusted
    from dynuq.formats.sources import expand

    columns = {"obs": obs, "actions": actions, "next_obs": next_obs, "reward": reward}
    marks = {"episode": episode, "done": done, "terminal": terminal, "timeout": timeout}
    episodes = {"episode_length": episode_length, "one_episode": one_episode, "envs": envs}
    timing = {"time": time, "date_order": date_order, "time_axis": time_axis, "action_first": action_first}
    text = {"sep": sep, "decimal": decimal, "encoding": encoding}
    layout: dict[str, Any] = {**columns, **marks, **episodes, **timing, **text}
    changes: dict[str, Any] = {
        "step_seconds": step_seconds,
        "every": every,
        "angles": angles,
        "radians": radians,
    }
    check_output_file(out, overwrite)
    if out.exists() and any(
        file.exists() and out.samefile(file) for each in sources for file in expand(each)
    ):
        raise InputError(f"'{out}' is a source, which converting would replace. Choose another --out.")
    module, _, attribute = str(sources[0]).rpartition(":")
    if len(sources) == 1 and module and attribute.isidentifier() and not sources[0].exists():
        buffer = load_reference(str(sources[0]))
        data = formats.from_replay_buffer(
            buffer, task=task, scaled_actions=scaled_actions, episode_length=episode_length
        )
        data = adjusted(data, **changes)
    else:
        data = formats.read(sources, task=task, **changes, **layout)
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
