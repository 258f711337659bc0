"""Errors as Student-t's, so that a contact or a bad reading decides nothing. `squares` are standardised."""

from torch import Tensor

from dynuq.distributions import Prediction

_DF = 4
_MEDIAN_SQUARE = 0.55  # of that distribution


def squared_scale(prediction: Prediction) -> Tensor:
    """[B, D]: the size of a usual squared error, which with heavy tails is far less than the variance."""
    return prediction.members.squared_scale.mean(0) + prediction.epistemic


def misfit(squares: Tensor) -> Tensor:
    """[B, D] -> [D]: how many times larger they are than the model expects, and at least 1."""
    return (squares.median(0).values / _MEDIAN_SQUARE).clamp(min=1)


def row_weights(squares: Tensor, scale: Tensor) -> Tensor:
    """For reweighted least squares."""
    return (_DF + 1) / (_DF * scale + squares)


def cost(squares: Tensor) -> Tensor:
    """[B, D] -> [D], in nats. It is no merit to beat the error that the model expects anyway."""
    return (_DF + 1) / 2 * (squares.clamp(min=1) / _DF).log1p().sum(0)
