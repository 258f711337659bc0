"""Code that the user names as `module:attribute`. Never call this on a name read from a file."""

import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from dynuq.errors import InputError

_loaded: set[ModuleType] = set()


def load_module(name: str) -> ModuleType:
    name = name.removesuffix(".py")
    if not all(part.isidentifier() for part in name.split(".")):
        raise InputError(f"{name!r} is not a module's name. Write it as in `import`, such as my_lab.robot.")
    # A console script, unlike `python`, does not look in the working folder.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        _loaded.add(module := import_module(name))
    except ImportError as error:
        raise InputError(
            f"cannot import {name!r}: {error}.\nRun from the folder that holds it, or install it."
        ) from None
    return module


def local_files() -> list[Path]:
    """The modules named so far that are single files in the working folder, which a cluster would lack."""
    files = (Path(getattr(module, "__file__", None) or "").resolve() for module in _loaded)
    return sorted(file for file in files if file.parent == Path.cwd())


def load_reference(reference: str) -> Any:
    name, _, attribute = reference.rpartition(":")
    module = load_module(name)
    if not hasattr(module, attribute):
        raise InputError(f"module {name!r} ({module.__file__}) has no attribute {attribute!r}.")
    return getattr(module, attribute)


def reference_to(function: object) -> str | None:
    """`module:name` if that name leads to this very object, as a lambda's or a closure's does not."""
    module, name = getattr(function, "__module__", ""), getattr(function, "__qualname__", "")
    return f"{module}:{name}" if getattr(sys.modules.get(module), name, None) is function else None
