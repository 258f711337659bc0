import numpy as np
import torch

from dynuq._support.devices import threads
from dynuq.evaluation.cross_fit import ridge_weights


def test_ridge_weights_of_many_terms_are_right_on_two_threads():
    rng = np.random.default_rng(0)
    terms, targets = rng.normal(size=(1000, 300)), rng.normal(size=(1000, 3))
    folds = [np.arange(1000) % 5 == fold for fold in range(5)]
    penalty = torch.full((300,), 0.1, dtype=torch.float64)
    with threads(2):
        found = ridge_weights(
            torch.tensor(terms), torch.tensor(targets), [torch.tensor(rows) for rows in folds], [penalty]
        )
    for rows, weights in zip(folds, found[0], strict=True):
        x, y = terms[~rows], targets[~rows]
        np.testing.assert_allclose(weights, np.linalg.solve(x.T @ x + 100 * np.eye(300), x.T @ y), atol=1e-10)
