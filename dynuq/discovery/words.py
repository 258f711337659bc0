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
    for w, *rest in (own for own in task.quaternions if own not in stated.quaternions):
        sentences.append(f"A quaternion: {names[w]} is its w, and {listed(rest)} are its x, y and z.")
    for sine, cosine in (own for own in task.sine_pairs if own not in stated.sine_pairs):
        times = f", times {task.radii[sine]:.4g}" if sine in task.radii else ""
        sentences.append(f"{names[sine]} and {names[cosine]} are the sine and the cosine of an angle{times}.")
    sentences += [_rate(task, column, names) for column in physics.rates if not known.rates]
    for box in () if known.boxes else physics.boxes:
        sizes = " × ".join(f"{2 * abs(own):.3g}" for own in box.half_sizes)
        sentences.append(f"A box of {sizes} tumbles on a floor at {names[box.height]} = {box.floor:.3g}.")
    if physics.scales and not known.scales:
        gaps = sorted({scale.size for scale in physics.scales if scale.relative_to is not None})
        sentences.append(f"The gap to the object matters at lengths of {', '.join(map(str, gaps))}.")
    for column, (low, high) in () if known.workspace else physics.workspace.items():
        side = f"above {high:.3g}" if low is None else f"below {low:.3g}"
        sentences.append(f"The object is lost once {names[column]} is {side}.")
    return sentences + [_mirror(each, names, actions) for each in (() if known.mirrors else physics.mirrors)]


def _rate(task: Task, column: int, names: Sequence[str]) -> str:
    terms = (f"{gain:+.3g} {names[rate]}" for rate, gain in task.physics.rates[column].items())
    amount = " ".join(terms).removeprefix("+")
    for w, *rest in task.quaternions:
        if column in rest:
            frame, axis = "world" if w in task.physics.world_rates else "body", "xyz"[rest.index(column)]
            return f"A step turns {names[w]}'s quaternion by about {amount} around the {frame}'s {axis} axis."
    subject = f"the angle of {names[column]}" if column in task.rotation_columns else names[column]
    return f"A step changes {subject} by about {amount}."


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
