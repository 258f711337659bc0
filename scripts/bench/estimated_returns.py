"""Returns that `estimate_return` gives, beside the real ones.

`ranks` takes ten stages of a policy that learns offline from one Hopper agent's data and model. It judges
them in the model of another agent, which `offline.py` has fitted. `door` judges a policy that was trained,
without a penalty, in a model of Minari's D4RL/door/human-v2.

    python scripts/bench/offline.py Hopper-v5 --hopper runs/locomotion/length-1/seed-1/agent.zip --out judge
    python scripts/bench/estimated_returns.py ranks runs/locomotion/nll/seed-1 judge/Hopper-v5
    python scripts/bench/estimated_returns.py door ~/.minari/datasets/D4RL/door/human-v2
"""

import argparse
import warnings
from pathlib import Path

from scipy.stats import spearmanr

import dynuq
from dynuq.agents import MBPO, MOPO, estimate_return
from dynuq.envs.making import make_env
from dynuq.jobs.agents.measure import measure_policy

STAGES = (100, 250, 500, 1000, 1500, 2000, 3000, 4500, 7000, 10_000)  # updates
EPISODES = 20


def both_returns(policy: MOPO, scorer: MOPO, env: str) -> tuple[float, float]:
    envs = [make_env(env) for _ in range(EPISODES)]
    limit = envs[0].spec.max_episode_steps
    estimate = estimate_return(scorer.dynamics, policy, scorer.transitions, max_episode_steps=limit)
    real = measure_policy(envs, policy, EPISODES, 0)["mean_return"]
    print(f"{policy.num_timesteps:,} updates: real {real:.0f}; {estimate}", flush=True)
    return estimate.mean, real


def ranks(source: Path, judging: Path) -> None:
    online, scorer = MBPO.load(source / "agent.zip"), MOPO.load(judging / "agent.zip")
    policy, returns = MOPO(online.transitions, model=online.dynamics, seed=0), []
    for stage in STAGES:
        policy.learn(stage - policy.num_timesteps, reset_num_timesteps=False)
        returns.append(both_returns(policy, scorer, "Hopper-v5"))
    print(f"rank correlation {spearmanr(returns).statistic:.2f}")


def door(dataset: Path) -> None:
    policy = MOPO(dynuq.formats.read(dataset), penalty=0.0, seed=0).learn(3000)
    both_returns(policy, policy, "AdroitHandDoor-v1")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("case", choices=("ranks", "door"))
    parser.add_argument("folders", nargs="+", type=Path)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", dynuq.DataWarning)  # each line says whether it is trusted
    {"ranks": ranks, "door": door}[arguments.case](*arguments.folders)


if __name__ == "__main__":
    main()
