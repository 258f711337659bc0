"""The table and the figure of the runs that `no_task.py` has finished.

python scripts/bench/no_task_report.py
"""

import csv
import math
from collections import defaultdict
from statistics import mean

from matplotlib.figure import Figure
from no_task import DM_CONTROL, TABLE

from dynuq.report.returns import draw_evaluations

# The best of several methods' means, by simulator steps. They are from the files of DAVIAN-Robotics/SimbaV2,
# mehranagh20/wimle and aidanscannell/dcmpc, or read from the figure of EfficientZero V2 (Wang et al., 2024).
PUBLISHED = {
    "cartpole-swingup": {10_000: 240, 25_000: 848, 50_000: 867},
    "reacher-easy": {10_000: 200, 25_000: 711, 50_000: 867},
    "reacher-hard": {10_000: 172, 20_000: 382, 50_000: 831},
    "ball_in_cup-catch": {10_000: 460, 25_000: 750, 50_000: 967},
    "finger-spin": {10_000: 150, 25_000: 720, 50_000: 937},
    "pendulum-swingup": {10_000: 408, 20_000: 676, 50_000: 837},
    "cheetah-run": {10_000: 135, 25_000: 290, 50_000: 465},
    "walker-walk": {10_000: 190, 25_000: 747, 50_000: 953},
}


def main() -> None:
    runs = defaultdict(lambda: defaultdict(list))
    for row in sorted(csv.DictReader(TABLE.read_text().splitlines()), key=lambda row: row["seed"]):
        runs[row["experiment"]][row["seed"]].append(row)
    finals = {name: [rows[-1] for rows in seeds.values()] for name, seeds in runs.items()}
    for name, rows in finals.items():
        scores = (f"{float(row['success']):.0%}" if row["success"] else row["return"] for row in rows)
        print(f"{name}: {', '.join(scores)}, in at most {max(float(row['cpu_minutes']) for row in rows)} min")
    done = [mean(float(row["return"]) for row in finals[name]) for name in DM_CONTROL if name in finals]
    print(f"DM Control, {len(done)} tasks: mean {mean(done):.0f}, least {min(done):.0f}")

    names = [name for name in DM_CONTROL if name in finals]
    columns = min(len(names), 4)
    rows = math.ceil(len(names) / columns)
    figure = Figure(figsize=(2.8 * columns, 2.6 * rows + 0.5), layout="constrained")
    for place, name in enumerate(names, 1):
        axes, points = figure.add_subplot(rows, columns, place), PUBLISHED[name]
        axes.plot([*points], [*points.values()], "o", color="0.35", fillstyle="none", label="best published")
        curves = [
            [{"real_steps": int(row["simulator_steps"]), "return": float(row["return"])} for row in own]
            for own in runs[name].values()
        ]
        draw_evaluations(axes, {"dynuq": curves})
        axes.get_legend().remove()
        axes.set(title=name, xlabel="simulator steps", xticks=(0, 25_000, 50_000), ylim=(0, 1020))
    legend = figure.axes[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(TABLE.with_suffix(".png"), dpi=100)


if __name__ == "__main__":
    main()
