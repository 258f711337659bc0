from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from dynuq.cli.options import Json, Network, Overwrite, Prior
from dynuq.errors import InputError
from dynuq.report.records import to_json

if TYPE_CHECKING:
    from dynuq.models.dynamics import DynamicsModel


def export(
    run: Annotated[Path, Argument(metavar="RUN", help="A training folder or a model file.")],
    out: Annotated[
        Path, Option(help="The file to write: .onnx or .c or, with --distill, also .safetensors.")
    ],
    distill: Annotated[
        Path | None,
        Option(
            metavar="DATA", help="Export one small network that learns the model about these transitions."
        ),
    ] = None,
    layers: Annotated[int | None, Option(help="Of that network. By default, as a member has.")] = None,
    width: Annotated[int | None, Option(help="Of that network. By default, as a member has.")] = None,
    effort: Annotated[float | None, Option(help="Multiplies that network's updates.")] = None,
    seed: Annotated[int | None, Option(help="Decides the random numbers of its training.")] = None,
    network: Network = None,
    prior: Prior = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> str:
    """Write a model's step as an ONNX file or as C, which run without Python."""
    from dynuq.jobs.runs.export import distill_run
    from dynuq.jobs.runs.folder import read_with_rows
    from dynuq.models.storage.user_functions import UserFunctions

    suffix, code = out.suffix.lower(), UserFunctions(network, prior)
    if suffix not in (".onnx", ".c") and not (distill and suffix == ".safetensors"):
        raise InputError(f"'{out}' ends in neither .onnx nor .c. Write --out model.onnx or --out model.c.")
    options = {"layers": layers, "width": width, "effort": effort, "seed": seed}
    settings = {name: value for name, value in options.items() if value is not None}
    if not distill:
        if settings:
            raise InputError(f"--{min(settings)} applies to a distilled network. Add --distill DATA.")
        facts, lines = _exported(read_with_rows(run, code), out, overwrite)
        return to_json(facts) if json else "\n".join(lines)

    student, before, after, on_test = distill_run(run, distill, out, overwrite, code, **settings)
    if suffix == ".safetensors":
        student.save(out, overwrite=overwrite)
        facts, lines = {"out": str(out)}, [f"Wrote {out}."]
    else:
        facts, lines = _exported(student, out, overwrite)
    if json:
        scores = {"teacher": before.to_json(), "student": after.to_json()}
        return to_json(facts | scores | {"scored_on": "test" if on_test else "data"})
    rows = "the run's test part" if on_test else f"{distill}. They flatter a model that has trained on it"
    return "\n".join([f"Teacher: {before}", f"Student: {after}", f"Those scores are of {rows}.", *lines])


def _exported(model: "DynamicsModel", out: Path, overwrite: bool) -> tuple[dict[str, Any], list[str]]:
    """Writes the file, and says what it takes and gives: as JSON values, and in words."""
    from dynuq.models.export.c_file import c_prefix
    from dynuq.models.export.file import is_c

    dtype = str(model.export(out, overwrite=overwrite)).removeprefix("torch.")
    features, prefix = model.features, c_prefix(out.stem)
    width, actions = features.past.width, features.action_size
    sizes = {"observation": width, "action": actions}
    sizes |= {"variance": features.observation_size} if is_c(out) else {"mean": len(features.columns)}
    sizes |= {"next_observation": width} if features.covers_state else {}
    facts = {"out": str(out), "columns": sizes, "history": features.history, "input_dtype": dtype}
    facts |= {"functions": [f"{prefix}_step", f"{prefix}_jacobians"]} if is_c(out) else {}

    if is_c(out):
        lines = [
            f"Wrote {out}: {prefix}_step takes observation[{width}] and action[{actions}], and gives the "
            f"next observation and its variance. {prefix}_jacobians gives their derivatives."
        ]
    else:
        lines = [
            f"Wrote {out}: observation [B, {width}] and action [B, {actions}] give the mean and the variance "
            f"of the change of {', '.join(model.target_names)}"
            + (", and the next observation." if features.covers_state else ".")
        ]
    if model.step_seconds:
        lines.append(f"A step takes {model.step_seconds:g} s.")
    if features.history:
        lines.append(f"The observation is followed by {features.history} earlier ones, each with its action.")
    if dtype == "float64" and not is_c(out):
        lines.append("The inputs are float64, since float32 would round this data too coarsely.")
    return facts | {"step_seconds": model.step_seconds}, lines
