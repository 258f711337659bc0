"""The tables and the figure of the runs that `locomotion.py` has finished.

python scripts/bench/locomotion_report.py
"""

import csv
from collections import defaultdict
from statistics import mean

from locomotion import EXPERIMENTS, TABLE
from matplotlib.figure import Figure

from dynuq.report.returns import draw_evaluations

IN_THE_FIGURE = ("hopper", "half-cheetah", "walker")
ABLATED_STEPS = 20_000

# Each method's marker, thousands of steps, and mean returns on those three, in their -v4 or an older version.
# MBPO's are read from the plots of Xingyu-Lin/mbpo_pytorch, and the others are from DAVIAN-Robotics/SimbaV2.
PUBLISHED = {
    "SAC": ("x", (17, 33, 50), [(249, 404, 530), (547, 2518, 4212), (194, 268, 384)]),
    "MBPO": ("s", (20, 30, 50), [(530, 700, 1700), (), (420, 480, 850)]),
    "DroQ": ("v", (17, 33, 50), [(794, 729, 1569), (4271, 5606, 6383), (251, 397, 1114)]),
    "REDQ": ("^", (17, 33, 50), [(915, 1848, 2485), (3488, 5464, 6477), (262, 684, 1341)]),
    "SimbaV2": ("*", (50,), [(3231,), (6622,), (2584,)]),
}


def main() -> None:
    curves = defaultdict(lambda: defaultdict(list))
    for row in sorted(csv.DictReader(TABLE.read_text().splitlines()), key=lambda row: row["seed"]):
        curves[row["experiment"]][row["seed"]].append(
            {name: int(row[name]) for name in ("real_steps", "return")}
        )

    for name, seeds in curves.items():
        for seed, curve in seeds.items():
            early = [each["return"] for each in curve if each["real_steps"] <= ABLATED_STEPS]
            print(
                f"{name}, seed {seed}: finally {curve[-1]['return']}, "
                f"mean of the last four {mean(each['return'] for each in curve[-4:]):.0f}, "
                f"at {ABLATED_STEPS:,} steps {early[-1]}, mean until then {mean(early):.0f}"
            )

    figure = Figure(figsize=(11, 3.6), layout="constrained")
    for place, (name, axes) in enumerate(zip(IN_THE_FIGURE, figure.subplots(1, 3), strict=True)):
        for method, (marker, thousands, returns) in PUBLISHED.items():
            if returns[place]:
                steps = [1000 * each for each in thousands]
                axes.plot(steps, returns[place], marker, color="0.35", fillstyle="none", label=method)
        draw_evaluations(axes, {"dynuq": [*curves[name].values()]})
        axes.set(title=EXPERIMENTS[name].env)
        axes.get_legend().remove()
    legend = figure.axes[0].get_legend_handles_labels()
    figure.legend(
        *legend, loc="outside right center", frameon=False, title="Grey: published,\non -v4 or older"
    )
    figure.savefig(TABLE.with_suffix(".png"), dpi=100)


if __name__ == "__main__":
    main()
