"""Run the manual's Python and every example on a GPU, with short trainings. dynuq must be installed.

python scripts/gpu/manual.py [--only tutorial known_physics]
python scripts/gpu/manual.py --pretend        # on a stand-in that needs no GPU
"""

import argparse
import inspect
import io
import re
import runpy
import sys
import tempfile
import traceback
from contextlib import chdir, nullcontext, redirect_stderr, redirect_stdout
from pathlib import Path

import torch

ROOT = Path(__file__).parents[2]
SMALLER = {"transitions": 1200, "steps": 20, "episodes": 1}
LEARNING_STEPS = {"plan_with_a_critic": 260}  # its agent has no model until its random steps are over


def blocks(page: Path) -> list[str]:
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def run(path: Path) -> None:
    if path.suffix == ".md":
        names = {"__name__": "docs"}
        for block in blocks(path):
            exec(compile(block, path.name, "exec"), names)
    else:
        main = runpy.run_path(str(path))["main"]
        sizes = SMALLER | {"steps": LEARNING_STEPS.get(path.stem, SMALLER["steps"])}
        main(**{name: size for name, size in sizes.items() if name in inspect.signature(main).parameters})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pretend", action="store_true")
    parser.add_argument("--only", nargs="+", help="pages and examples, by their names without a suffix")
    arguments = parser.parse_args()
    if arguments.pretend:
        from pretend import pretending
    elif not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} finds no GPU. --pretend checks what can be checked without one.")
    pages = filter(blocks, [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))])
    paths = [*pages, *sorted(ROOT.glob("examples/*.py"))]
    if unknown := {*(arguments.only or ())} - {path.stem for path in paths}:
        parser.error(f"no example, and no page with Python, is called {min(unknown)}")
    from shortened import shortened

    failures = 0
    with pretending() if arguments.pretend else nullcontext(), shortened():
        for path in paths:
            if arguments.only and path.stem not in arguments.only:
                continue
            try:
                with (
                    tempfile.TemporaryDirectory() as folder,
                    chdir(folder),
                    redirect_stdout(io.StringIO()),
                    redirect_stderr(io.StringIO()),
                ):
                    run(path)
            except Exception:
                failures += 1
                print(f"FAILED   {path.name}\n{traceback.format_exc()}", flush=True)
            else:
                print(f"passed   {path.name}", flush=True)
    sys.exit(f"{failures} failed." if failures else 0)


if __name__ == "__main__":
    main()
