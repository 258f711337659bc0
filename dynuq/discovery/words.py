"""What `discover` has found, in sentences."""

from collections.abc import Iterable, Sequence

from dynuq.models.components.features import Features
from dynuq.physics import Mirror
from dynuq.task import Task


def findings(features: Features, stated: Task) -> list[str]:
    """All that the features' Task says and `stated` does not."""
    task, names, sentences = features.task, features.observation_names, []
    actions = task.action_names or [f"action_{k}" for k in range(features.action_size)]
    physics, known = task.physics, stated.physics

    def listed(columns: Iterable[int]) -> str:
        return ", ".join(names[k] for k in columns)

    for label, own, before in (
        ("Wrapping around", sorted(task.circles.keys() - stated.circles.keys()), ()),
        ("The achieved goal", task.achieved_goal, stated.achieved_goal),
        ("The object", task.object_position, stated.object_position),
        ("The effector that moves the object", task.effector_position, stated.effector_position),
        ("Angles that count whole turns", physics.periods, known.periods),
        ("Without effect on what changes", physics.ignored, known.ignored),
    ):
        if own and not before:
            sentences.append(f"{label}: {listed(own)}.")
    if task.push_distance and not stated.push_distance:
        sentences.append(f"The effector pushes the object from {task.push_distance:.2g} behind.")
    if not stated.derived:
        sentences += [f"{names[k]} is {names[i]} minus {names[j]}." for k, (i, j) in task.derived.items()]
    if physics.scales and not known.scales:
        gaps = sorted({scale.size for scale in physics.scales if scale.relative_to is not None})
        sentences.append(f"The gap to the object matters at lengths of {', '.join(map(str, gaps))}.")
    for column, (low, high) in () if known.workspace else physics.workspace.items():
        side = f"above {high:.3g}" if low is None else f"below {low:.3g}"
        sentences.append(f"The object is lost once {names[column]} is {side}.")
    return sentences + [_mirror(each, names, actions) for each in (() if known.mirrors else physics.mirrors)]


def _mirror(mirror: Mirror, names: Sequence[str], actions: Sequence[str]) -> str:
    about = {k: f" (about {centre:.4g})" for k, centre in mirror.about.items()}
    flipped = [names[k] + about.get(k, "") for k in mirror.observation] + [actions[k] for k in mirror.action]
    swapped = [
        f"{own[first]} with {own[second]}"
        for own, pairs in ((names, mirror.swap), (actions, mirror.swap_actions))
        for first, second in pairs
    ]
    parts = [f"{verb} {', '.join(own)}" for verb, own in (("flips", flipped), ("swaps", swapped)) if own]
    return f"A mirror {', and '.join(parts)}."
