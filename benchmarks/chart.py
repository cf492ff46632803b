"""Draws the README's chart from the tables of fits in docs/benchmarks.md: `python -m benchmarks.chart`."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parents[1] / "docs"
PANELS = {
    "against scikit-learn": "Against scikit-learn's AdaBoost",
    "against GBDT": "Against the fastest gradient booster",
}


def exact_fits():
    """Each as a dict of its cells. Clustered rows favour AdaBoost, so they are left out."""
    for table in re.findall(r"(?:^\|.*\n)+", (DOCS / "benchmarks.md").read_text("utf-8"), re.MULTILINE):
        names, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
        yield from (
            dict(zip(names, row, strict=True))
            for row in rows
            if row[0].endswith(", exact") and "clustered" not in row[0]
        )


figure = Figure(figsize=(12, 4.6), layout="constrained")
for axes, (column, title) in zip(figure.subplots(1, 2), PANELS.items(), strict=True):
    ratios = {fit["work"].removesuffix(", exact"): fit[column][:-1] for fit in exact_fits() if fit.get(column)}
    bars = axes.barh(list(ratios), [float(ratio.replace(",", "")) for ratio in ratios.values()], color="#2a6f97")
    axes.bar_label(bars, [f"{ratio}×" for ratio in ratios.values()], padding=3)
    axes.set(title=title, xticks=[], xmargin=0.15, ylim=(len(ratios) - 0.5, -0.5))
    axes.tick_params(labelsize=9)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
figure.supxlabel(
    "Default settings, so exact splits and calibration included, on two cores; 200 rounds unless stated. "
    "Gradient boosters bin.",
    fontsize=9,
)
figure.savefig(DOCS / "images" / "speed.png", dpi=110)
