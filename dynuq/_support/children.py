"""What every kind of worker process shares."""

import os
import time
from functools import cache
from threading import Thread


class WorkerLostError(OSError):
    """A worker process died. It also stands in for the result of an item whose worker died each time."""


@cache
def end_with(parent: int) -> None:
    """End this process when its parent has gone. Otherwise it would write to a folder that has no lock."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    Thread(target=watch, daemon=True).start()
