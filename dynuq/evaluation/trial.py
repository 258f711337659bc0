"""How one configuration of a sweep fared."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Trial:
    """Scores are of the validation data, and None where they are undefined or not finite.

    Attributes:
        settings: Its values of the grid's settings. The loss is spelled with its β.
        run: Its run's folder, unless it failed.
        warning: Set if some of its members diverged.
        error: Why it failed, if it did.
    """

    settings: dict[str, Any]
    run: Path | None = None
    rmse: float | None = None
    ll: float | None = None
    warning: str | None = None
    error: str | None = None

    def to_json(self) -> dict[str, Any]:
        scores = {"rmse": self.rmse, "ll": self.ll, "run": self.run and str(self.run)}
        return self.settings | scores | {"warning": self.warning, "error": self.error}
