"""Quantification paper, Propositions A and B, and Figure 1.

Y is Gaussian with an inverse-gamma variance of mean m and variance s. A: Var Y is m, whatever s is.
B: the entropy of Y falls as s grows.
"""

import numpy as np
import torch
from scipy import special, stats
from study import Study, options, panels

from dynuq.distributions import StudentT

DRAWS = {"tiny": 20_000, "small": 4_000_000, "full": 4_000_000}
MEAN = 1.0
SIMULATED = [0.01, 0.1, 1.0, 10.0, 100.0]


def inverse_gamma(mean: np.ndarray | float, variance: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """Its α and β (equations 22 and 23)."""
    return np.asarray(2 + mean**2 / variance), np.asarray(mean + mean**3 / variance)


def entropy(alpha: np.ndarray, beta: np.ndarray) -> np.ndarray:
    """Equation 21."""
    tails = (alpha + 0.5) * (special.digamma(alpha + 0.5) - special.digamma(alpha))
    return tails + special.betaln(alpha, 0.5) + 0.5 * np.log(2 * beta)


if __name__ == "__main__":
    study, rng, rows, simulated = Study(options(__doc__)), np.random.default_rng(0), [], []
    for s in SIMULATED:
        alpha, beta = inverse_gamma(MEAN, s)
        y = rng.normal(0, np.sqrt(beta / rng.gamma(alpha, size=DRAWS[study.budget])))
        compound = StudentT(*map(torch.tensor, (0.0, beta / alpha, 2 * alpha)))  # equation 11
        surprise = -compound.log_prob(torch.from_numpy(y)).numpy()
        simulated.append(surprise.mean())
        variance, nll = (f"{each.mean():.4f} ± {stats.sem(each):.4f}" for each in (y**2, surprise))
        rows.append([f"{s:g}", f"{compound.variance:.4f}", variance, f"{entropy(alpha, beta):.4f}", nll])
    study.table("propositions", ["Var σ²", "Var Y", "simulated", "Entropy", "simulated"], rows)

    spreads = np.geomspace(1e-3, 1e3, 200)
    curve = entropy(*inverse_gamma(MEAN, spreads))
    print(f"The entropy falls at {np.mean(np.diff(curve) < 0):.0%} of the steps, by {np.ptp(curve):.3f}.")
    figure, ((axes,),) = panels(1, 1, width=4.4)
    axes.semilogx(spreads, curve, label="closed form")
    axes.plot(SIMULATED, simulated, "o", label="simulated")
    axes.set(xlabel="Var σ²", ylabel="entropy of Y")
    axes.legend()
    study.save("quantification-figure1", figure)
