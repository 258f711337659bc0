"""What each loss is called and coloured, in every table and figure."""

from dynuq.evaluation.summary import Summary

# Okabe and Ito's palette, which is safe for colour-blind readers.
PALETTE = _BLUE, _VERMILION, _GREEN, _PURPLE, _ORANGE = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00"

_LOSSES = {
    "nll": ("NLL", _VERMILION),
    "beta-nll": ("β-NLL", _BLUE),
    "mm": ("MM", _GREEN),
    "mse": ("MSE", _PURPLE),
}


def loss_name(loss: str) -> str:
    return _LOSSES[loss][0] if loss in _LOSSES else loss


def colour(loss: str) -> str:
    return _LOSSES[loss][1] if loss in _LOSSES else _ORANGE


def run_names(summary: Summary) -> str:
    names = [run.name for run in summary.runs]
    return ", ".join(names) if len(names) <= 2 else f"{names[0]} and {len(names) - 1} more"


def labels(summaries: list[Summary]) -> list[str]:
    """Each summary's loss, with its runs where the loss alone would not tell two apart."""
    plain = [loss_name(each.loss) + (f", β = {each.beta:g}" if each.beta else "") for each in summaries]
    return [
        label if plain.count(label) == 1 else f"{label} ({run_names(summary)})"
        for label, summary in zip(plain, summaries, strict=True)
    ]
