"""Mirror images of transitions."""

import numpy as np

from dynuq.models.features import Features
from dynuq.transitions import Transitions

Steps = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Observations, actions and next observations."""


def with_images(features: Features, data: Transitions) -> Steps:
    """The rows as they are, and then their images under each combination of the features' mirrors."""
    choices = features.discrete_actions
    middle = (choices.low[0] + choices.high[0]) / 2 if choices else 0.0
    obs, actions, after = data.observations, data.actions, data.next_observations
    for mirror in features.physics.mirrors:
        obs, after = (np.concatenate([each, mirror.of_observations(each)]) for each in (obs, after))
        actions = np.concatenate([actions, mirror.of_actions(actions, middle)])
    return obs, actions, after
