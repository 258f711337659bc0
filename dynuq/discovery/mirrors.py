"""The mirrors that unseen rows bear out."""

from dataclasses import replace

import numpy as np

from dynuq.discovery.evidence import Evidence
from dynuq.discovery.parity import gain, recentred
from dynuq.discovery.proposals import proposals
from dynuq.physics import Mirror

_MOST_MIRRORS = 3
_MOST_RECENTRED = 2


def find_mirrors(evidence: Evidence) -> list[Mirror]:
    """None of them is a combination of the others."""
    features, task = evidence.features, evidence.features.task
    gains = _borne_out(evidence, proposals(evidence))
    if not (gains or task.effector_position or task.derived):
        shifted = proposals(evidence, about_medians=True)[:_MOST_RECENTRED]
        gains = _borne_out(evidence, [recentred(evidence, mirror) for mirror in shifted])

    def merit(mirror: Mirror) -> tuple[int, float]:
        """Whether two fingers trade places is lost in an object's errors, so there the proposal decides."""
        return len(mirror.swap) if task.effector_position else 0, gains[mirror]

    probe = np.arange(1.0, 1 + (features.action_size or features.observation_size))
    effects = {mirror: _effect(evidence, mirror, probe).tolist() for mirror in gains}
    chosen, reached = list[Mirror](), [probe]
    for mirror, effect in effects.items():
        if effect in (own.tolist() for own in reached) or any(_share_a_swap(mirror, own) for own in chosen):
            continue
        if any(replace(mirror, action=own.action, swap_actions=own.swap_actions) == own for own in chosen):
            continue  # the two would differ in the actions alone, and the earlier one fits the terms better
        chosen.append(
            max((own for own in gains if effects[own] == effect or _share_a_swap(mirror, own)), key=merit)
        )
        reached += [_effect(evidence, chosen[-1], own) for own in reached]
    return chosen[:_MOST_MIRRORS]


def _borne_out(evidence: Evidence, mirrors: list[Mirror]) -> dict[Mirror, float]:
    return {mirror: own for mirror in mirrors if (own := gain(evidence, mirror)) is not None}


def _share_a_swap(first: Mirror, second: Mirror) -> bool:
    """Then one is a part of the other, such as two legs without their feet."""
    return bool({*first.swap_actions} & {*second.swap_actions})


def _effect(evidence: Evidence, mirror: Mirror, probe: np.ndarray) -> np.ndarray:
    """Mirrors that do the same to the actions are rival readings of one symmetry."""
    if evidence.features.action_size:
        return mirror.of_actions(probe)
    image = replace(mirror, about={}).of_observations(probe)
    for columns in map(list, evidence.features.task.quaternions):  # q and -q are one rotation
        image[columns] *= np.sign(image[columns[0]])
    return image
