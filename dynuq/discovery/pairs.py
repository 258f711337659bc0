"""Columns that play the same part, such as those of a left and a right leg."""

import numpy as np

from dynuq.discovery.terms import tamed

_ROUNDS = 8
_LEAST_COST = 0.05  # twins, such as two fingers, do as well apart as in a pair
_STAYING = 0.3  # what it costs a column to have no partner, as a share of its distance from the nearest other


def likely_pairs(values: np.ndarray, changes: np.ndarray, kinds: np.ndarray) -> list[tuple[int, int]]:
    """Pairs whose exchange leaves the columns' sizes and correlations much as they are.

    Args:
        values, changes: [B, columns].
        kinds: [columns]. Only columns of one kind are paired.
    """
    from scipy.optimize import linear_sum_assignment

    if len({*kinds}) == len(kinds):
        return []
    spreads = np.log([np.abs(each - np.median(each, axis=0)).mean(0) + 1e-30 for each in (values, changes)])
    places = np.abs(values.mean(0)) / np.exp(spreads[0])
    own = np.vstack([spreads, np.arcsinh(places) / 10]).T
    apart = ((own[:, None] - own) ** 2).sum(-1) + 1e6 * (kinds[:, None] != kinds)
    views = [_standardised(each) for each in (values, changes, np.abs(changes))]
    links = np.abs([first.T @ second for first in views for second in views]) / len(values)

    def distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return apart + ((first[:, :, None] - second[:, None]) ** 2).sum((0, -1))

    # At first a column's links are compared by their sizes alone, since it is not known where they lead.
    costs = distances(*[np.sort(links)] * 2) + np.diag(np.full(len(own), 1e5))
    staying = (_LEAST_COST + _STAYING * np.median(costs.min(1)[costs.min(1) < 1e5])) * np.eye(len(own))
    partners = linear_sum_assignment(costs)[1]
    for _ in range(_ROUNDS):
        costs = distances(links, links[..., partners]) + staying
        partners = linear_sum_assignment(costs + costs.T)[1]
    return [(k, j) for k, j in enumerate(partners.tolist()) if k < j and partners[j] == k]


def _standardised(values: np.ndarray) -> np.ndarray:
    return tamed(values - values.mean(0))
