"""What each loss and each row of a table is called."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from dynuq.evaluation.summary import Summary

Results = Mapping[str, Sequence[Summary]]
"""For each dataset's name, its table's rows."""

_LOSS_NAMES = {
    "nll": "NLL",
    "beta-nll": "β-NLL",
    "mm": "MM",
    "mse": "MSE",
    "faithful": "Faithful",
    "crps": "CRPS",
    "mm-unbiased": "Unbiased MM",
}


def loss_name(loss: str) -> str:
    """A user's `module:function` goes by the function's name."""
    return _LOSS_NAMES.get(loss) or re.sub(r"^[\w.]+:<?(\w+)>?$", r"\1", loss)


def loss_label(spelling: str) -> str:
    """Of a loss as `--loss` takes it."""
    loss, _, beta = spelling.partition(":")
    return f"{loss_name(loss)} {beta}".strip() if loss == "beta-nll" else loss_name(spelling)


def run_names(summary: Summary, folder: str = "") -> str:
    """With a `folder` that is left out, they are as short as a legend needs them."""
    names = [run.name for run in summary.runs]
    if folder:
        names = [name.removeprefix(folder).removesuffix(".safetensors") for name in names]
    return ", ".join(names) if len(names) <= 2 else f"{names[0]} and {len(names) - 1} more"


def labels(summaries: Sequence[Summary]) -> dict[Summary, str]:
    """The user's names, or else each summary's loss, with its runs where that would not tell two apart."""
    networks = [each.runs[0].config.get("network") if each.runs else None for each in summaries]
    told_apart = networks if len({*networks}) > 1 else [None] * len(networks)
    plain = [each.name or _label(each, network) for each, network in zip(summaries, told_apart, strict=True)]
    names = [run.name for each in summaries for run in each.runs]
    folders = (f"{folder}/" for folder in PurePosixPath(names[0] if names else "").parents)
    folder = next((each for each in folders if all(name.startswith(each) for name in names)), "./")
    return {
        summary: label if plain.count(label) == 1 else f"{label} ({run_names(summary, folder)})"
        for label, summary in zip(plain, summaries, strict=True)
    }


def _label(summary: Summary, network: str | None) -> str:
    beta = f" {summary.beta:g}" if summary.beta else ""
    with_network = f" with {loss_name(network)}" if network else ""
    return loss_name(summary.loss) + beta + with_network + (" recalibrated" if summary.recalibrated else "")
