"""ObjectSlide's rules (Seitzer, Schölkopf & Martius, 2021), on any batch of states.

A state is [..., 4]: agent position, agent velocity, object position, object velocity.
"""

import numpy as np

DT = 0.1
EPISODE_STEPS = 30
ACCELERATION = 5.0
MAX_AGENT_SPEED = 5.0
MASS_RATIO = 2.0  # the agent's over the object's
FRICTION = 0.15 * 9.81  # the object's deceleration
REACH = 0.2  # the distance between centres at which agent and object touch
EDGE = 5.0
WALL = -0.5  # stops the agent, not the object
GOAL_RADIUS = 0.5


def draw_start(rng: np.random.Generator, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """States [*shape, 4] at rest, and goals [*shape, 1]."""
    state = np.zeros((*shape, 4))
    state[..., 0] = rng.uniform(-4.9, -2.9, shape)
    state[..., 2] = state[..., 0] + rng.uniform(1.0, 2.0, shape)
    return state, rng.uniform(0.5, 4.5, (*shape, 1))


def advance(state: np.ndarray, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The states after one step of actions [..., 1], and whether agent and object touched [...]."""
    agent, agent_velocity, block, block_velocity = np.moveaxis(state, -1, 0)
    side = np.where(agent <= block, -1.0, 1.0)

    push = ACCELERATION * np.clip(action[..., 0], -1.0, 1.0) * DT
    agent_velocity = np.clip(agent_velocity + push, -MAX_AGENT_SPEED, MAX_AGENT_SPEED)
    agent = agent + agent_velocity * DT

    contact = side * (agent - block) <= REACH
    block_velocity = np.where(contact, block_velocity + MASS_RATIO * agent_velocity, block_velocity)
    agent = np.where(contact, block + side * REACH, agent)
    agent_velocity = np.where(contact, 0.0, agent_velocity)

    block_velocity = block_velocity - np.clip(block_velocity, 0.0, FRICTION * DT)
    block = block + block_velocity * DT

    block_velocity = np.where(block > EDGE, 0.0, block_velocity)
    agent_velocity = np.where((agent < -EDGE) | (agent > WALL), 0.0, agent_velocity)
    columns = (np.clip(agent, -EDGE, WALL), agent_velocity, np.minimum(block, EDGE), block_velocity)
    return np.stack(columns, axis=-1), contact
