"""Quantification paper, appendix A.3 and Figures 2 to 4, with the LL's terms beside the NLL.

A predictor's mean is off by noise of variance s₁, which it knows, and its σ² by noise of variance s₂.
"""

import numpy as np
from propositions import inverse_gamma
from study import Study, options, panels

from dynuq.evaluation import Decomposition, decompose

ROWS = {"tiny": 200, "small": 10_000, "full": 10_000}
S1 = [0.0, 0.25, 0.5, 1.0, 2.0]
S2 = [0.001, 0.01, 0.1, 0.3, 1.0, 3.0]


def process(rows: int) -> tuple[np.ndarray, ...]:
    """x, y, and y's true mean and variance (equations 34 to 37)."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 5, rows)
    mean, variance = np.sin(np.pi * x), np.cos(2 * np.pi * x) ** 2 + 0.5
    return x, rng.normal(mean, np.sqrt(variance)), mean, variance


def scored(rows: int, s1: float, s2: float | None) -> Decomposition:
    """Equations 38 to 41. Without s₂, one σ² serves all rows."""
    (_, y, mean, variance), rng = process(rows), np.random.default_rng(1)
    predicted = rng.normal(mean, np.sqrt(s1))
    if s2 is None:
        return decompose(predicted, s1 + variance.mean(), y)
    alpha, beta = inverse_gamma(variance, s2)
    return decompose(predicted, s1 + beta / rng.gamma(alpha), y)


if __name__ == "__main__":
    study = Study(options(__doc__))
    rows = ROWS[study.budget]
    terms = {(s1, s2): scored(rows, s1, s2) for s1 in S1 for s2 in [*S2, None]}
    figure, ((data, nll, lines), parts) = panels(2, 3, width=3.5)

    x, y, mean, variance = (each[np.argsort(process(rows)[0])] for each in process(rows))
    data.plot(x, y, ".", color="grey", markersize=0.5)
    data.plot(x, mean[:, None] + np.sqrt(variance)[:, None] * [-2, 0, 2], linewidth=1, color="black")
    data.set(title="the data, and μ ± 2σ", xlabel="x")

    for axes, name in zip([nll, *parts], ("NLL", "reduction", "resolution", "miscalibration"), strict=True):
        values = [[-terms[a, b].ll if name == "NLL" else getattr(terms[a, b], name) for b in S2] for a in S1]
        figure.colorbar(axes.imshow(values, origin="lower", aspect="auto"), ax=axes)
        axes.set(title=name, xlabel="s₂", ylabel="s₁")
        axes.set_xticks(range(len(S2)), [f"{each:g}" for each in S2], fontsize=8)
        axes.set_yticks(range(len(S1)), [f"{each:g}" for each in S1])

    for s1 in S1:
        (line,) = lines.semilogx(S2, [-terms[s1, s2].ll for s2 in S2], marker=".")
        lines.axhline(-terms[s1, None].ll, color=line.get_color(), linestyle=":")
        lines.annotate(f"s₁ = {s1:g}", (S2[0], -terms[s1, None].ll + 0.01), fontsize=8)
    lines.set(title="NLL; dotted with one global σ²", xlabel="s₂")
    lines.margins(y=0.12)
    study.save("quantification-figures2-4", figure)

    table = [
        [
            s1,
            s2 or "global σ²",
            *(f"{value:.3f}" for value in (-each.ll, each.reduction, each.resolution, each.miscalibration)),
        ]
        for (s1, s2), each in terms.items()
        if s1 in (0, 1) and s2 in (0.001, 1, None)
    ]
    study.table(
        "quantification-figures2-4", ["s₁", "s₂", "NLL", "reduction", "resolution", "miscalibration"], table
    )
