"""Mirror images of transitions."""

import numpy as np

from dynuq.models.components.features import Features
from dynuq.physics import Mirror
from dynuq.transitions import Transitions

Steps = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Observations, actions and next observations."""


def with_images(features: Features, data: Transitions) -> Steps:
    """The rows as they are, and then their images under each combination of the features' mirrors.

    With a history, the rows have their past, which is mirrored with them.
    """
    choices, size = features.discrete_actions, features.observation_size
    middle = (choices.low[0] + choices.high[0]) / 2 if choices else 0.0

    def of_states(mirror: Mirror, states: np.ndarray) -> np.ndarray:
        steps = states[:, size:].reshape(len(states), features.history, size + features.action_size)
        earlier = [mirror.of_observations(steps[..., :size]), mirror.of_actions(steps[..., size:], middle)]
        return np.hstack(
            [mirror.of_observations(states[:, :size]), np.dstack(earlier).reshape(len(states), -1)]
        )

    obs, actions, after = data.observations, data.actions, data.next_observations
    for mirror in features.physics.mirrors:
        obs, after = (np.concatenate([each, of_states(mirror, each)]) for each in (obs, after))
        actions = np.concatenate([actions, mirror.of_actions(actions, middle)])
    return obs, actions, after
