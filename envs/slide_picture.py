"""ObjectSlide seen from the side."""

import numpy as np

from dynuq.tasks.built_in.slide_physics import EDGE, GOAL_RADIUS, REACH, WALL

_HEIGHT, _WIDTH, _FLOOR = 96, 640, 80
_POSITIONS = np.linspace(-EDGE - REACH, EDGE + REACH, _WIDTH)
_GREEN, _GREY, _BLUE, _ORANGE = (178, 226, 212), (150, 150, 150), (0, 114, 178), (230, 159, 0)


def draw(state: np.ndarray, goal: np.ndarray) -> np.ndarray:
    """An RGB image [96, 640, 3] of one state [4] and its goal [1]."""
    image = np.full((_HEIGHT, _WIDTH, 3), 255, dtype=np.uint8)
    image[_FLOOR:] = _GREY
    for centre, half_width, height, colour in (
        (goal[0], GOAL_RADIUS, 48, _GREEN),
        (WALL + REACH / 2, 0.02, 64, _GREY),
        (state[0], REACH / 2, 32, _BLUE),
        (state[2], REACH / 2, 14, _ORANGE),
    ):
        image[_FLOOR - height : _FLOOR, np.abs(_POSITIONS - centre) <= half_width] = colour
    return image
