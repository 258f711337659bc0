"""The `dynuq` command. Each subcommand imports its work only when it runs, so `--help` is quick."""

import io
import signal
import sys
import warnings
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Annotated, Any, NoReturn

import typer

from dynuq._version import __version__
from dynuq.cli.output import printing
from dynuq.errors import DivergenceError, InputError

_COMMANDS = (
    *("demo", "collect", "train", "evaluate", "compare", "calibrate", "adapt", "control", "learn", "offline"),
    *("sweep", "convert", "inspect", "export"),
)
"""In the order of `--help`. Each is the function of that name in the module of that name."""

app = typer.Typer(
    add_completion=False, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]}
)
for _name in _COMMANDS:
    app.command()(printing(resolve_name(f"dynuq.cli.{_name}:{_name}")))


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """Probabilistic dynamics models for model-based RL. Start with `dynuq demo`."""
    if version or context.invoked_subcommand is None:
        print(f"dynuq {__version__}" if version else context.get_help())
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Exit with 2 for a user's mistake, 1 for a run that failed, 130 after Ctrl-C and 143 after SIGTERM."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every console can show β
    status: Any = 2
    # As an exception, so that temporary files and worker processes are cleaned up on the way out.
    before = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *details, **more: _say("warning", message)
        try:
            status = typer.main.get_command(app).main(arguments, prog_name="dynuq", standalone_mode=False)
        except typer.TyperException as error:
            _say("error", f"{error.format_message()}\nSee --help.")
        except InputError as error:
            _say("error", error)
        except (DivergenceError, OSError) as error:
            _say("error", error)
            status = 1
        finally:
            signal.signal(signal.SIGTERM, before)
    sys.exit(status or 0)


def _say(kind: str, message: object) -> None:
    print(f"{kind}: " + str(message).replace("\n", "\n" + " " * (len(kind) + 2)), file=sys.stderr)
