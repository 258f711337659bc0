"""Plain regression from x to y, by the same training loop. docs/regression.md shows how."""

from dynuq.regression.fitting import fit, fit_many
from dynuq.regression.model import RegressionModel, RegressionScores

__all__ = ["RegressionModel", "RegressionScores", "fit", "fit_many"]
