"""Draws docs/race.svg from the runs in docs/race.csv. Needs matplotlib."""

import csv
from collections import defaultdict
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

DOCS = Path(__file__).parents[1] / "docs"
COLOURS = {"portable": "#0072b2", "classic": "#56b4e9", "nanochat": "#d55e00", "nanoGPT": "#666666"}
LABELS = {"portable": "overnight", "classic": "overnight --recipe classic"}


def main() -> None:
    runs: dict[str, dict[int, list[list[float]]]] = defaultdict(lambda: defaultdict(list))
    with (DOCS / "race.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            point = [float(row["train_seconds"]), float(row["bits_per_byte"])]
            runs[row["trainer"]][int(row["budget_seconds"])].append(point)
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "race", "font.size": 11}
    figure, axes = plt.subplots(figsize=(7.5, 4), layout="constrained")
    for trainer, budgets in runs.items():
        colour, groups = COLOURS[trainer], [budgets[budget] for budget in sorted(budgets)]
        means = np.array([np.mean(group, axis=0) for group in groups])
        axes.plot(*means.T, color=colour, label=LABELS.get(trainer, trainer))
        axes.scatter(*np.concatenate(groups).T, color=colour, s=16)
    axes.legend(frameon=False, loc="upper right")
    ticks = [15, 30, 60, 120, 180]
    axes.set(xscale="log", xlim=(12, 200), xlabel="Seconds of training, on two CPU cores")
    axes.set(ylabel="Validation bits per byte (lower is better)")
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.grid(alpha=0.2)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "race.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
