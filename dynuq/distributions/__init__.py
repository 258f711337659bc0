"""What a network's outputs mean, and an ensemble's predictive distribution."""

from dynuq.distributions.base import Distribution
from dynuq.distributions.gaussian import Gaussian
from dynuq.distributions.point import Point
from dynuq.distributions.prediction import Prediction
from dynuq.distributions.student_t import StudentT

HEADS: dict[str, type[Distribution]] = {"gaussian": Gaussian}

__all__ = ["Distribution", "Gaussian", "Point", "Prediction", "StudentT"]
