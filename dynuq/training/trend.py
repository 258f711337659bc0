"""Fit a `Trend` to training rows."""

import math
from dataclasses import replace

import torch

from dynuq._support.references import referent
from dynuq.errors import InputError, warn_of_data
from dynuq.models.components.features import Features
from dynuq.models.components.trend import LinearPath, Prior, Trend
from dynuq.training.config.settings import Config
from dynuq.training.data.examples import Whitening, as_examples
from dynuq.transitions import Transitions

_MOST_VALUES = 20_000_000  # of the inputs that least squares sees
_PROBE_ROWS = 16


def fit_trend(features: Features, rows: Transitions, config: Config) -> Trend | None:
    """`rows` have their past. None if the network predicts the columns' changes all by itself."""
    physics = features.physics
    if not (
        config.prior or config.linear or config.cubic or features.frames or physics.rates or physics.covered
    ):
        return None
    whole = as_examples(features, rows)
    trend = Trend(None, None, Whitening.fit(whole).targets.std[0, 0])
    if config.prior:
        probed = rows[:: math.ceil(len(rows) / _PROBE_ROWS)]
        given = (features.past.present(probed.observations), probed.actions)
        trend = replace(
            trend, prior=Prior(referent(config.prior), *(torch.tensor(x).double() for x in given))
        )
    elif not (config.linear or config.cubic):
        return trend
    chosen = slice(None, None, math.ceil(len(rows) * features.input_size / _MOST_VALUES))
    left = as_examples(features, rows, trend=trend)
    inputs, targets = left.inputs[chosen], left.targets[chosen]
    if trend.prior:
        _check_prior(targets, whole.targets[chosen], features.target_names)
    if not (config.linear or config.cubic):
        return trend
    cubic = features.observation_inputs if config.cubic else 0
    weights = None if left.weights is None else left.weights[chosen]
    return replace(trend, linear=LinearPath.fit(inputs, targets, cubic, weights))


def _check_prior(left: torch.Tensor, whole: torch.Tensor, names: list[str]) -> None:
    if not left.isfinite().all():
        raise InputError(
            "the prior is not finite on some of the training rows. Guard its divisions and roots."
        )
    worse = (left.square().mean(0) > 4 * whole.square().mean(0)).tolist()
    if any(worse):
        warn_of_data(
            f"for {', '.join(name for name, own in zip(names, worse, strict=True) if own)}, the prior's "
            "error is over twice that of assuming no change.\n"
            "It must return the change over one step, and neither the next observation nor a rate."
        )
