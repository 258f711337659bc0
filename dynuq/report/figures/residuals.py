"""Residual distributions. Seeds and dimensions are pooled."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr, ndtri

from dynuq.evaluation import Evaluation
from dynuq.report.figures.sheet import GREY, GUIDE, NewPanel, legend
from dynuq.report.figures.style import Series, by_strata, with_density

_Z_RANGE = 6.0
_SIGMA_GROUPS = 25


def absolute(new: NewPanel, series: list[Series]) -> None:
    """As in the β-NLL paper's Figure 6."""
    edges = _log_bins(series)
    shares = [_shares(each.summary.evaluations(), edges) for each in series]
    for each, own in zip(series, shares, strict=True):
        axes = new(each.label, xscale="log", xlabel="|error|", ylabel="share of errors")
        axes.set(xlim=(edges[0], edges[-1]), ylim=(0, 1.15 * np.max(shares) or 1))
        axes.stairs(own, edges, fill=True, color=each.colour)
        if rmse := each.summary.rmse[0]:
            axes.axvline(rmse, color="black", linestyle="--", linewidth=1, label=f"RMSE {rmse:.3g}")
            legend(axes, "upper left")


def by_stratum(new: NewPanel, series: list[Series]) -> None:
    edges = _log_bins(series)
    for each in series:
        if not (strata := by_strata([each], "resting", "moving", "contact")):
            continue
        axes = new(each.label, xscale="log", xlabel="|error|", ylabel="share of the stratum's errors")
        styles: dict[str, dict] = {
            "resting": {"color": GREY, "fill": True, "alpha": 0.35},
            "moving": {"color": each.colour, "fill": True, "alpha": 0.7},
            "contact": {"color": "black"},
        }
        for name, ((_, seeds),) in strata.items():
            axes.stairs(_shares(seeds, edges), edges, label=name, **styles[name])
        axes.set_xlim(edges[0], edges[-1])
        axes.margins(y=0.2)
        legend(axes, "upper center", ncols=3, columnspacing=1)


def standardised(new: NewPanel, series: list[Series]) -> None:
    edges = np.linspace(-_Z_RANGE, _Z_RANGE, 98)
    normal = np.exp(-(edges**2) / 2) / math.sqrt(math.tau)
    for each in with_density(series):
        z = _pooled(each.summary.evaluations(), "standardised_residuals")
        counts, _ = np.histogram(z, edges)
        beyond = f"error / predicted σ; {1 - counts.sum() / len(z):.2%} beyond ±{_Z_RANGE:g}"
        axes = new(
            each.label, yscale="log", ylim=(1e-4, 30), xlim=edges[[0, -1]], xlabel=beyond, ylabel="density"
        )
        axes.stairs(counts / len(z) / np.diff(edges), edges, fill=True, color=each.colour)
        axes.plot(edges, normal, color="black", linewidth=1, label="N(0, 1)")
        legend(axes, "upper right")


def quantiles(new: NewPanel, series: list[Series]) -> None:
    """Of quantile residuals, which are N(0, 1) for an honest prediction of any form."""
    for stratum, scored in by_strata(with_density(series), "all", "moving").items():
        axes = new(f"{stratum} rows", xlabel="expected quantile", ylabel="observed quantile")
        axes.set_ylim(-_Z_RANGE, _Z_RANGE)
        axes.axline((0, 0), slope=1, **GUIDE)
        for each, seeds in scored:
            pit = _pooled(seeds, "pit").clip(1e-15, 1 - 1e-15)
            expected = np.linspace(-1, 1, 101) * ndtri(1 - 1 / (len(pit) + 1))
            axes.plot(expected, ndtri(np.quantile(pit, ndtr(expected))), **each.line)
        legend(axes, "upper left")


def against_sigma(new: NewPanel, series: list[Series]) -> None:
    if not (series := with_density(series)):
        return
    axes = new("all rows", xscale="log", yscale="log", xlabel="predicted σ", ylabel="RMS error")
    for each in series:
        variances, residuals = (
            _pooled(each.summary.evaluations(), name) for name in ("variances", "residuals")
        )
        sound = np.isfinite(variances + residuals)
        variances, residuals = variances[sound], residuals[sound]
        group = np.digitize(variances, np.exp(np.histogram_bin_edges(np.log(variances), _SIGMA_GROUPS))[1:-1])
        counts = np.bincount(group)
        shown = counts >= min(10, counts.max(initial=1))
        sigma, error = (
            np.sqrt(np.bincount(group, x)[shown] / counts[shown]) for x in (variances, residuals**2)
        )
        axes.plot(sigma, error, marker=".", **each.line)
    axes.plot(ends := axes.get_xlim(), ends, **GUIDE)
    legend(axes, "upper left")


def _pooled(evaluations: Sequence[Evaluation], name: str) -> np.ndarray:
    return np.concatenate([getattr(each.varying, name).ravel() for each in evaluations])


def _shares(evaluations: Sequence[Evaluation], edges: np.ndarray) -> np.ndarray:
    errors = np.abs(_pooled(evaluations, "residuals")).clip(edges[0], edges[-1])
    return np.histogram(errors, edges)[0] / len(errors)


def _log_bins(series: list[Series]) -> np.ndarray:
    """Edges that a dataset's panels share. The smallest errors, zeros among them, fall in the first bin."""
    errors = np.abs(_pooled([one for each in series for one in each.summary.evaluations()], "residuals"))
    errors = errors[np.isfinite(errors) & (errors > 0)]
    low, high = (np.quantile(errors, 0.001), errors.max()) if len(errors) else (1.0, 1.0)
    return np.geomspace(low / 2, high * 2, 70)
