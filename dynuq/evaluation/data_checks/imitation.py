"""Whether a small network can imitate the policy that chose some actions."""

import math
from itertools import count, pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import silu

from dynuq._support.devices import cpu_by_default

_LEAST_NOISE = 0.004  # of an action's variance; a smaller share that a network misses may be its own error
_BLOCKS, _EVERY = 40, 4  # every fourth block of neighbouring rows is held out
_NEIGHBOURS, _PROBES, _WORTH_TRYING = 3, 200, 0.7
_NETWORKS, _WIDTH, _DECAY = 2, 32, 1.0
_STEPS, _MOST_ROUNDS, _PROGRESS = 25, 20, 0.85  # two rounds must lower the error to this share
_SUREST = 0.75  # of the rows


@cpu_by_default()
@torch.inference_mode(False)
def can_imitate(observations: np.ndarray, actions: np.ndarray, previous: np.ndarray | None) -> np.ndarray:
    """[A]: whether each action follows from the observation, judged on held-out rows.

    The rows are standardised, and in order of time. A state that settles also gives a held action away. So
    the observation must tell the action better than the `previous` action [B, A] does, if that is known.
    """
    held = np.arange(len(actions)) * _BLOCKS // len(actions) % _EVERY == 1
    found = np.zeros(actions.shape[1], bool)
    if not actions[held].size:
        return found
    x, new_x = (torch.from_numpy(observations[rows]).float() for rows in (~held, held))
    y, new_y = (torch.from_numpy(actions[rows]).float() for rows in (~held, held))
    if (tried := _look_predictable(x, y, new_x, new_y).numpy()).any():
        share, error = _imitated(x, y[:, tried], new_x, new_y[:, tried]).numpy()
        by_previous = (
            np.inf if previous is None else np.mean((actions - previous)[held][:, tried] ** 2, axis=0)
        )
        found[tried] = (share < _LEAST_NOISE) & (error < by_previous / 2)
    return found


def _look_predictable(x: Tensor, y: Tensor, new_x: Tensor, new_y: Tensor) -> Tensor:
    """[A], by least squares or by the nearest rows. Random actions are not worth a network's time."""
    new_x, new_y = (each[:: math.ceil(len(each) / _PROBES)] for each in (new_x, new_y))
    nearest = torch.cdist(new_x, x).topk(min(_NEIGHBOURS, len(x)), largest=False).indices
    linear = new_x @ torch.linalg.solve(x.T @ x + 1e-3 * len(x) * torch.eye(x.shape[1]).to(x), x.T @ y)
    errors = (torch.stack([y[nearest].mean(1), linear]) - new_y).square().mean(1)
    return errors.amin(0) < _WORTH_TRYING * new_y.square().mean(0)


@torch.enable_grad()
def _imitated(x: Tensor, y: Tensor, new_x: Tensor, new_y: Tensor) -> Tensor:
    """[2, A]: the least of `_missed`. The networks train for as long as their error on the new rows falls."""
    from scipy.optimize import minimize

    shapes = [(_NETWORKS, 1 + a, b) for a, b in pairwise([x.shape[1], _WIDTH, _WIDTH, y.shape[1]])]
    nearest, best, steps = torch.cdist(new_x, x).argmin(1), [torch.ones_like(y[:2])], count(1)

    def outputs(parameters: Tensor, rows: Tensor) -> Tensor:
        layers = parameters.float().split([math.prod(shape) for shape in shapes])
        for depth, (layer, shape) in enumerate(zip(layers, shapes, strict=True)):
            weights = layer.view(shape)
            rows = (silu(rows) if depth else rows) @ weights[:, 1:] + weights[:, :1]
        return rows

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = torch.from_numpy(flat).requires_grad_()
        error = (outputs(parameters, x) - y).square().mean()
        value = error.log() + _DECAY * parameters.square().sum() / len(x)
        return value.item(), torch.autograd.grad(value, parameters)[0].numpy()

    def scorer(flat: np.ndarray) -> None:
        if next(steps) % _STEPS:
            return
        known, new = (outputs(torch.from_numpy(flat), rows) for rows in (x, new_x))
        corrected = new + (y - known)[:, nearest]  # a network's error is the same nearby, and noise is not
        best.append(best[-1].fmin(_missed(new, new_y, y)).fmin(_missed(corrected, new_y, y)))
        if len(best) > 2 and not ((best[-1] < _PROGRESS * best[-3]) & (best[-1] > _LEAST_NOISE / 10)).any():
            raise StopIteration

    rng = np.random.default_rng(0)
    start = np.concatenate([rng.normal(0, shape[1] ** -0.5, shape).ravel() for shape in shapes])
    options = {"maxiter": _STEPS * _MOST_ROUNDS, "ftol": 0, "gtol": 0}
    minimize(loss, start, jac=True, method="L-BFGS-B", options=options, callback=scorer)
    return best[-1]


def _missed(predictions: Tensor, actual: Tensor, seen: Tensor) -> Tensor:
    """[networks, B, A] and [B, A] -> [2, A]: the share of the variance that is missed, and the squared error.

    Beside a switch and at the data's edge, a network errs even without noise. So a prediction is rounded to
    the nearest of the `seen` actions, and the share leaves out the rows on which the networks disagree most.
    """
    values = seen.T.sort().values.contiguous()
    places = torch.searchsorted((values[:, 1:] + values[:, :-1]) / 2, predictions.mean(0).T.contiguous())
    squares = (values.gather(1, places).T - actual).square()
    sure = predictions.var(0).argsort(0)[: math.ceil(_SUREST * len(actual))]
    return torch.stack([squares.gather(0, sure).mean(0) / actual.gather(0, sure).var(0), squares.mean(0)])
