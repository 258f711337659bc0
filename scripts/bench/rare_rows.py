"""Whether a rare row can wreck the default model: its test LL on several collections of Fetch.

python scripts/bench/rare_rows.py
"""

import argparse
from statistics import median

import dynuq


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(10))
    scores = []
    for seed in parser.parse_args().seeds:
        data = dynuq.collect("FetchPickAndPlace", 60_000, policy="expert", seed=seed)
        train, val, test = data.split(seed=seed)
        scores.append(dynuq.evaluate(dynuq.fit(train, val, seed=seed, progress=False), test).ll)
        print(f"seed {seed}: LL {scores[-1]:.2f}", flush=True)
    print(f"median {median(scores):.2f}, worst {min(scores):.2f}")


if __name__ == "__main__":
    main()
