"""A gradient update of MBPO beside one of SB3's SAC, with the same networks and batch, on Hopper.

Both draw their batches, and update the actor each time. They take turns in calls of MBPO's six updates.

    python scripts/bench/sac_update.py
"""

from functools import partial

import torch
from measuring import median_seconds
from stable_baselines3 import SAC
from stable_baselines3.common.logger import Logger

import dynuq
from dynuq.agents import MBPO
from dynuq.agents.sac.policies import NormalizedPolicy

UPDATES, BATCH, ROUNDS = 6, 256, 150
SHAPES = {
    "two critics of 2×128 with layer norm": (NormalizedPolicy, [128, 128]),
    "SB3's plain networks, 2×128": (SAC.policy_aliases["MlpPolicy"], [128, 128]),
    "SB3's plain networks, 2×256": (SAC.policy_aliases["MlpPolicy"], [256, 256]),
}


def main() -> None:
    data = dynuq.collect("Hopper-v5", 2000)
    print(f"{torch.get_num_threads()} threads. Milliseconds an update:")
    for name, (policy, widths) in SHAPES.items():
        shared = {"policy_kwargs": {"net_arch": widths}, "device": "cpu", "seed": 0}
        theirs = SAC(policy, "Hopper-v5", learning_starts=len(data), **shared).learn(len(data))
        ours = MBPO(
            policy, "Hopper-v5", data=data, policy_delay=1, model_settings={"epochs": 2}, **shared
        ).learn(1)
        contestants = {"SB3": theirs, "dynuq": ours}
        for agent in contestants.values():
            agent.set_logger(Logger(None, []))
        calls = {label: partial(agent.train, UPDATES, BATCH) for label, agent in contestants.items()}
        sb3, own = (1000 * each / UPDATES for each in median_seconds(calls, ROUNDS, ours.device).values())
        print(f"{name}: SB3 {sb3:.2f}, dynuq {own:.2f}, {sb3 / own:.2f}×", flush=True)


if __name__ == "__main__":
    main()
