from .sb3 import from_replay_buffer as from_replay_buffer
from .sources import read as read
