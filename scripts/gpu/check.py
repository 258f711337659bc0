"""Run the GPU checks, and then the benchmark.

It needs a checkout, torch, numpy, scipy, pydantic and lazy-loader, and no installing.

python scripts/gpu/check.py [--no-benchmark]
python scripts/gpu/check.py --pretend        # the checks alone, on a stand-in that needs no GPU
"""

import argparse
import sys
import time
import traceback
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path

import torch

ROOT = Path(__file__).parents[2]


def run_checks(device: torch.device, only: list[str] | None) -> int:
    """Returns the number of failures."""
    from checks import CHECKS

    failures = 0
    for check, needs in CHECKS.items():
        if only and not any(word in check.__name__ for word in only):
            continue
        title, start = check.__name__.replace("_", " "), time.perf_counter()
        if missing := [
            need for need in needs if not (device.type == need if need == "cuda" else find_spec(need))
        ]:
            print(f"skipped  {title}: it needs {', '.join(missing)}")
            continue
        try:
            check(device)
        except Exception:
            failures += 1
            print(f"FAILED   {title}\n{traceback.format_exc()}", flush=True)
        else:
            print(f"passed   {title} ({time.perf_counter() - start:.1f} s)", flush=True)
    return failures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pretend", action="store_true")
    parser.add_argument("--no-benchmark", action="store_true")
    parser.add_argument("--only", nargs="+", help="the checks whose names hold one of these words")
    arguments = parser.parse_args()
    sys.path[1:1] = [str(ROOT), str(ROOT / "scripts/bench")]
    if arguments.pretend:
        from pretend import pretending
    elif not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} finds no GPU. --pretend checks what can be checked without one.")
    with pretending() if arguments.pretend else nullcontext(torch.device("cuda")) as device:
        failures = run_checks(device, arguments.only)
    if not (arguments.pretend or arguments.no_benchmark):
        import benchmark
        from checks import slide

        benchmark.run(slide(6000), device, ["training", "quality", "inference"], target="object", patience=2)
    sys.exit(f"{failures} checks failed." if failures else 0)


if __name__ == "__main__":
    main()
