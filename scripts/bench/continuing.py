"""A model trained further ten times, from 200 random Fetch rows to 20,000 scripted ones, and a new model.

python scripts/bench/continuing.py FETCH [--seed 0]
"""

import argparse

import numpy as np

import dynuq


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", help="at least 40,000 scripted FetchPickAndPlace transitions")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    scripted, options = (
        dynuq.formats.read(arguments.data),
        {"seed": arguments.seed, "progress": False, "calibrate": False},
    )
    train, val, test = scripted[:20_000], scripted[20_000:24_000], scripted[24_000:40_000]
    random = dynuq.collect("FetchPickAndPlace", 200, seed=arguments.seed)

    model = dynuq.fit(random, **options)
    for rows in np.geomspace(400, len(train), 10).round().astype(int):
        model = dynuq.fit(train[:rows], val[: rows // 5], init=model, **options)
        print(f"continued to {rows:6,} rows: {dynuq.evaluate(model, test)}", flush=True)
    print(f"trained at once:          {dynuq.evaluate(dynuq.fit(train, val, **options), test)}")


if __name__ == "__main__":
    main()
