"""The table and the figure of the runs that `from_scratch.py` has finished.

python scripts/bench/from_scratch_report.py
"""

import csv
from collections import defaultdict

from from_scratch import TABLE
from matplotlib.figure import Figure

from dynuq.report.returns import draw_evaluations

IN_THE_FIGURE = {
    "pick-and-place": "dynuq",
    "no-physics": "dynuq without the Task's physics",
    "sac-her": "SAC with HER (sparse reward)",
}


def share(rows: list[dict], kind: str = "") -> str:
    successes, episodes = (sum(int(row[kind + name]) for row in rows) for name in ("successes", "episodes"))
    return f"{successes / episodes:.1%} of {episodes}"


def main() -> None:
    points, curves = defaultdict(list), defaultdict(lambda: defaultdict(list))
    for row in csv.DictReader(TABLE.read_text().splitlines()):
        steps, success = int(row["real_steps"]), int(row["successes"]) / int(row["episodes"])
        points[row["experiment"], steps].append(row | {"success": success})
        curves[row["experiment"]][row["seed"]].append({"real_steps": steps, "success": success})

    for (name, steps), rows in sorted(points.items()):
        seeds = ", ".join(f"{row['success']:.0%}" for row in rows)
        air = f"; in the air {share(rows, 'air_')}" if rows[0]["air_episodes"] else ""
        print(f"{name} at {steps:,}: {share(rows)} ({seeds}){air}")

    figure = Figure(figsize=(7, 3.6), layout="constrained")
    drawn = {label: [*curves[name].values()] for name, label in IN_THE_FIGURE.items() if name in curves}
    axes = figure.add_subplot(title="FetchPickAndPlace without demonstrations")
    draw_evaluations(axes, drawn)
    axes.legend(loc="lower right", bbox_to_anchor=(1, 0.12), frameon=False)
    figure.savefig(TABLE.with_suffix(".png"), dpi=110)


if __name__ == "__main__":
    main()
