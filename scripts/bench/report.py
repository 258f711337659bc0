"""Time and peak memory of a report on three models, at the size of DATA and at ten times that.

python scripts/bench/report.py DATA RUN RUN RUN
"""

import argparse
import tempfile
from pathlib import Path

from measuring import in_a_process, repeated

import dynuq


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--rows", type=int, default=126_000)
    arguments = parser.parse_args()
    data, first = dynuq.Transitions.load(arguments.data), None
    for rows in (arguments.rows, 10 * arguments.rows):
        with tempfile.TemporaryDirectory() as folder:
            repeated(data, rows).save(path := Path(folder, "data.npz"))
            seconds, peak, _ = in_a_process(
                "-m", "dynuq", "evaluate", *arguments.runs, "--data", path, "--out", Path(folder, "report")
            )
        first = first or seconds
        print(f"{rows:>10,} rows: {seconds:6.1f} s ({seconds / first:.1f}×), {peak / 1e9:.2f} GB", flush=True)


if __name__ == "__main__":
    main()
