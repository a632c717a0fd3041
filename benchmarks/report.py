"""Medians, spread and ratios, as text and as a plot."""

import math
from dataclasses import dataclass
from statistics import median


@dataclass
class Table:
    title: str
    unit: str
    #: {contender: one figure for each round}. Infinity means that it did not happen while we waited.
    figures: dict


def number(figure):
    return "not seen" if math.isinf(figure) else f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"


def text(table):
    first = median(next(iter(table.figures.values())))
    lines = [
        f"\n{table.title} ({table.unit})",
        f"{'':44}{'median':>10}{'lowest':>10}{'highest':>10}{'first / this':>14}",
    ]
    for name, figures in table.figures.items():
        middle = median(figures)
        ratio = f"{first / middle:.2f}" if 0 < middle < math.inf else ""
        lines.append(f"{name:44}{number(middle):>10}{number(min(figures)):>10}{number(max(figures)):>10}{ratio:>14}")
    return "\n".join(lines)


def plot(tables, path):
    from matplotlib.figure import Figure

    tables = [table for table in tables if len(table.figures) > 1]
    if not tables:
        return
    heights = [len(table.figures) + 1.5 for table in tables]
    figure = Figure(figsize=(9, 0.3 * sum(heights) + 0.3), layout="constrained")
    for table, (axes,) in zip(tables, figure.subplots(len(tables), height_ratios=heights, squeeze=False), strict=True):
        for name, figures in table.figures.items():
            middle = median(figures)
            seen = not math.isinf(max(figures))
            spread = [[middle - min(figures)], [max(figures) - middle]] if seen else None
            bar = axes.barh(name, middle if seen else 0, xerr=spread, color="#1f6f8b" if "teei" in name else "#b5b5b5")
            axes.bar_label(bar, [number(middle)], padding=4, fontsize=9)
        axes.set_title(f"{table.title} ({table.unit})", loc="left", fontsize=10)
        axes.invert_yaxis()
        axes.margins(x=0.12)
        axes.set_xlim(left=0)
        axes.set_xticks([])
        axes.tick_params(labelsize=9, length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=100)
