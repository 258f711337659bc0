"""Tasks that earlier releases stored."""

_FORMER_NAMES = {f"{name}-v5": name for name in ("Walker2d", "Ant", "Humanoid")}


def present_name(name: str) -> str:
    """Files from before an environment had a built-in Task carry its Gymnasium id. They still match it."""
    return _FORMER_NAMES.get(name, name)
