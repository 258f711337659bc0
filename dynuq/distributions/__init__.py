"""What a network's outputs mean, and an ensemble's predictive distribution."""

from dynuq.distributions.base import Distribution
from dynuq.distributions.gaussian import Gaussian
from dynuq.distributions.mixture import Mixture
from dynuq.distributions.point import Point
from dynuq.distributions.prediction import Prediction
from dynuq.distributions.student_t import StudentT

HEADS: dict[str, type[Distribution]] = {"gaussian": Gaussian, "student-t": StudentT, "mixture": Mixture}

__all__ = ["Distribution", "Gaussian", "Mixture", "Point", "Prediction", "StudentT"]
