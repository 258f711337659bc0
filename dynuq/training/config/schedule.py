"""How long to train, how often to validate, and the learning rate on the way."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from dynuq.training.config.settings import Config

_WARM_UP = 0.05
_MANY_ROWS, _SOAP_BATCH = 40_000, 1024


def steps_an_epoch(config: Config, rows: int) -> int:
    return max(rows // config.batch_size, 1) if config.drop_last else math.ceil(rows / config.batch_size)


def with_lengths(config: Config, rows: int, validation_rows: int) -> Config:
    """Fill in `epochs` and `validate_every` where they are left to the data's size.

    SOAP goes on gaining where Adam has stalled. Where rows are many, more of them share the cost of a step.
    """
    by_soap = config.optimizer == "soap"
    if by_soap and rows >= _MANY_ROWS and "batch_size" not in config.given:
        config = replace(config, batch_size=max(config.batch_size, _SOAP_BATCH))
    # More data needs more steps and fewer passes: 64 epochs at 60,000 rows, 32 at eight times as many.
    usual = min(max(round((256 if by_soap else 64) * math.cbrt(60_000 / rows)), 10), 300)
    epochs = config.epochs or math.ceil(config.effort * usual)
    # Validating a row costs about a third of training on it. This holds validation near a tenth
    # of the time, as long as that leaves twenty points for the learning curve.
    every = max(min(round(4 * validation_rows / rows), epochs // 20), 1)
    return replace(config, epochs=epochs, validate_every=config.validate_every or every)


def rate_factors(config: Config, epoch: int, steps: int) -> Tensor:
    """The share of the peak learning rate at each step of an epoch, counted from 1."""
    assert config.epochs is not None
    if config.schedule == "constant":
        return torch.ones(steps, dtype=torch.float32)
    done = (epoch - 1 + (torch.arange(steps, dtype=torch.float64) + 0.5) / steps) / config.epochs
    decay = 0.5 + 0.5 * torch.cos(math.pi * (done - _WARM_UP) / (1 - _WARM_UP))
    return torch.where(done < _WARM_UP, done / _WARM_UP, decay).float()
