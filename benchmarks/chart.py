"""Draws the README's chart from the tables of fits in docs/benchmarks.md: `python -m benchmarks.chart`."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parents[1] / "docs"
ROW = re.compile(r"^\| ((?:stumps|depth).*?, exact) \|.*\| ([\d,.]+)x \| (?:([\d,.]+)x)? ?\|$", re.MULTILINE)
PANELS = {"Against scikit-learn's AdaBoost": 1, "Against the fastest gradient booster": 2}

rows = ROW.findall((DOCS / "benchmarks.md").read_text("utf-8"))[::-1]
figure = Figure(figsize=(10, 3.8), layout="constrained")
for axes, (title, place) in zip(figure.subplots(1, 2, sharey=True), PANELS.items(), strict=True):
    ratios = [float(row[place].replace(",", "") or 0) for row in rows]
    bars = axes.barh([row[0].removesuffix(", exact") for row in rows], ratios, color="#2a6f97")
    axes.bar_label(bars, [f"{row[place]}×" if row[place] else "not run" for row in rows], padding=3)
    axes.set(title=title, xticks=[], xmargin=0.15)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
figure.supxlabel(
    "200 rounds with exact splits, on two cores, without the side models that calibrate. The gradient boosters bin.",
    fontsize=9,
)
figure.savefig(DOCS / "images" / "speed.png", dpi=110)
