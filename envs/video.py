"""Record an environment without disturbing it."""

import copy
import os
import sys
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from dynuq._support.files import check_output_file, replacing
from dynuq.errors import InputError

_MOST_FRAMES = 1000  # they are held in memory


def prepare_video(path: Path, overwrite: bool) -> None:
    """Call it before making the environment, since MuJoCo reads its renderer's name when it is imported."""
    if path.suffix.lower() != ".gif":
        raise InputError(f"--video writes an animated GIF. Name it {path.with_suffix('.gif')}.")
    check_output_file(path, overwrite)
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        from ctypes.util import find_library

        if find_library("OSMesa"):
            os.environ.setdefault("MUJOCO_GL", "osmesa")


class Recorder(gym.Wrapper):
    """Keeps a frame after each reset and step, up to a limit, for an animated GIF."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.frames: list[Any] = []

    def reset(self, **arguments: Any) -> Any:
        result = self.env.reset(**arguments)
        self._capture()
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._capture()
        return result

    def check(self) -> None:
        """Fail now if the environment cannot be drawn, and not after a long training."""
        self.reset(seed=0)
        self.frames.clear()

    def save(self, path: Path) -> None:
        from PIL import Image

        first, *rest = map(Image.fromarray, self.frames)
        milliseconds = max(1000 / self.metadata.get("render_fps", 30), 20)
        with replacing(path) as temporary:
            first.save(temporary, "GIF", save_all=True, append_images=rest, duration=milliseconds, loop=0)
        # A viewer that lives until Python exits outlives MuJoCo's modules, and prints a traceback.
        if renderer := getattr(self.unwrapped, "mujoco_renderer", None):
            renderer.viewer = None
            renderer._viewers.clear()  # noqa: SLF001

    def _capture(self) -> None:
        if len(self.frames) == _MOST_FRAMES:
            return
        inner: Any = self.unwrapped
        if not hasattr(inner, "mujoco_renderer"):
            try:
                self.frames.append(np.array(self.render()))
            except gym.error.DependencyNotInstalled as error:
                raise InputError(f"--video cannot draw this environment.\n{error}") from None
            return

        import mujoco

        if sys.platform == "linux" and not {"MUJOCO_GL", "DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
            raise InputError(
                "--video needs OpenGL, and there is no display.\n"
                "Install OSMesa (Debian: libosmesa6), or set MUJOCO_GL=egl on a GPU machine."
            )
        # Rendering runs the solver again, which would change the rest of the trajectory.
        before = copy.copy(inner.data)
        self.frames.append(np.array(self.render()))
        mujoco.mj_copyData(inner.data, inner.model, before)
