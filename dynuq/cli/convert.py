from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from dynuq._support.files import check_output_file
from dynuq.cli.options import Json, Overwrite, TaskName
from dynuq.errors import InputError
from dynuq.report.records import to_json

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
    actions: Annotated[str | None, _column("The action's columns.", "COLS")] = None,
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
    time: Annotated[str | None, _column("The clock, if it has no usual name, or none to do without.")] = None,
    every: Annotated[int | None, Option(metavar="N", help="Make each transition span N rows.")] = None,
    angles: Annotated[
        str | None, _column("The state's columns that wrap around, in radians.", "COLS")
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
) -> None:
    """Make a dataset of transitions that you already have."""
    from dynuq import formats
    from dynuq._support.references import load_reference
    from dynuq.formats.sources import adjusted, expand

    columns = {"obs": obs, "actions": actions, "next_obs": next_obs, "reward": reward}
    ends = {"episode": episode, "done": done, "terminal": terminal, "timeout": timeout}
    timing = {
        "episode_length": episode_length,
        "one_episode": one_episode,
        "time": time,
        "action_first": action_first,
    }
    options: dict[str, Any] = {
        **columns,
        **ends,
        **timing,
        "sep": sep,
        "decimal": decimal,
        "encoding": encoding,
    }
    check_output_file(out, overwrite)
    if out.exists() and any(
        file.exists() and out.samefile(file) for each in sources for file in expand(each)
    ):
        raise InputError(f"'{out}' is a source, which converting would replace. Choose another --out.")
    module, _, attribute = str(sources[0]).rpartition(":")
    if len(sources) == 1 and module and attribute.isidentifier() and not sources[0].exists():
        data = adjusted(formats.from_replay_buffer(load_reference(str(sources[0])), task=task), every, angles)
    else:
        data = formats.read(sources, task=task, every=every, angles=angles, **options)
    data.save(out, overwrite=overwrite)

    facts = {"out": str(out), "transitions": len(data), "episodes": len(data.episode_ends())}
    step = data.meta.get("time_step")
    facts |= {"time_step": step} if step else {}
    if json:
        print(to_json(facts), end="")
        return
    print(f"Wrote {len(data):,} transitions from {facts['episodes']:,} episodes to {out}")
    for label, used in (
        ("Observation", data.task and ", ".join(data.task.observation_names)),
        ("Action", data.task and ", ".join(data.task.action_names)),
        ("Episodes end by", data.meta.get("episode_ends")),
        ("Time step", step and f"{step:g}{' s' * bool(data.meta['time_unit'])}, by {data.meta['clock']!r}"),
    ):
        if used:
            print(f"{label}: {used}")
