"""Code that the user names as `module:attribute`. Names in a dataset or a model file are never loaded."""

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
    if not name or not attribute.isidentifier():
        raise InputError(f"{reference!r} does not name code. Write module:name, such as my_lab:my_function.")
    module = load_module(name)
    if not hasattr(module, attribute):
        raise InputError(f"module {name!r} ({module.__file__}) has no attribute {attribute!r}.")
    return getattr(module, attribute)


class Reference(str):
    """`module:name` together with what it names, so that settings stay plain text and still lead to code.

    A lambda or a closure cannot be imported, and has angle brackets in its name.

    Attributes:
        by_name: Whether the user gave the name, and not the object.
    """

    target: Any
    by_name: bool

    @classmethod
    def of(cls, given: Any) -> "Reference":
        if isinstance(given, Reference):
            return given
        if isinstance(given, str):
            reference, target = cls(given.strip()), load_reference(given.strip())
        else:
            module, name = getattr(given, "__module__", ""), getattr(given, "__name__", type(given).__name__)
            importable = getattr(sys.modules.get(module), name, None) is given
            reference, target = cls(f"{module}:{name if importable else '<' + name.strip('<>') + '>'}"), given
        if not callable(target):
            raise InputError(f"{reference} is a {type(target).__name__}, and must be a function.")
        reference.target, reference.by_name = target, isinstance(given, str)
        return reference


def referent(name: str) -> Any:
    assert isinstance(name, Reference), "a name from a model's file is never imported"
    return name.target
