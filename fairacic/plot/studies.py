"""Figures of the simulation studies, from tables with a row for each method and replication."""

from collections.abc import Sequence
from itertools import cycle, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import seaborn
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from fairacic.plot.style import COLORS, MARKERS, ROLE_STYLES, get_or_create_axes

BLUE, VERMILION, GREEN, ORANGE, PINK, SKY_BLUE, BLACK, GREY = COLORS
INDIGO, BROWN, OLIVE = "#332288", "#8C510A", "#999933"
SOLID, DASHED, DOTTED, DASH_DOTTED = "", (4, 2), (1, 1.5), (5, 1.5, 1, 1.5)
DODGE_WIDTH = 0.3  # spread of the methods' points, as a share of the mean step between sizes


class MethodStyle(NamedTuple):
    color: str
    marker: str
    dashes: str | tuple[float, ...]


# A method has the same style in every figure. No two methods of a study share a colour or marker.
METHOD_STYLES = {
    "Default": MethodStyle(BLUE, "o", SOLID),
    "Oracle": MethodStyle(BLACK, "*", DOTTED),
    "Semi-Oracle": MethodStyle(OLIVE, "h", DOTTED),
    "Pool-LS": MethodStyle(GREY, "X", DOTTED),
    "FAIR-GB": MethodStyle(VERMILION, "s", SOLID),
    "FAIR-RF": MethodStyle(GREEN, "D", SOLID),
    "FAIR-BF": MethodStyle(ORANGE, "^", SOLID),
    "FAIR, γ = 36": MethodStyle(ORANGE, "p", SOLID),
    "FAIR-NN": MethodStyle(PINK, "d", SOLID),
    "EILLS": MethodStyle(PINK, ">", DASHED),
    "ICP": MethodStyle(SKY_BLUE, "<", DASHED),
    "IRM": MethodStyle(INDIGO, "P", DASHED),
    "Anchor": MethodStyle(BROWN, "v", DASHED),
    "ACIC-greedy": MethodStyle(VERMILION, "^", SOLID),
    "ACIC-simple": MethodStyle(GREEN, "s", SOLID),
    "Do": MethodStyle(PINK, "v", DASHED),
    "ACI": MethodStyle(ORANGE, "D", DASHED),
    "No learning": MethodStyle(BLACK, "X", DOTTED),
}


def curves(
    frame: pd.DataFrame,
    measure: str = "error",
    statistic: str = "median",
    ax: Axes | None = None,
    legend: bool = True,
) -> Axes:
    """Plot each method's median or mean against n, with 95% bootstrap intervals.

    The methods' points are offset horizontally, so that equal values stay visible. With a single
    n, the vertical axis lists the designs, or the methods if there are no designs.

    Parameters
    ----------
    frame : pandas.DataFrame
        A study's table, with the columns "method", "n" and ``measure``.
    measure : str
    statistic : {"median", "mean"}
        Medians are plotted on a logarithmic scale.
    ax : matplotlib.axes.Axes, optional
    legend : bool
        Whether to add a legend of the methods in ``frame`` above the whole figure.
    """
    ax, styles = get_or_create_axes(ax), _assign_styles(list(frame["method"].unique()))
    frame = frame.astype({measure: float})
    if frame[measure].isna().all():
        return ax
    options = {
        "hue": "method",
        "hue_order": list(styles),
        "palette": {method: style.color for method, style in styles.items()},
        "estimator": statistic,
        "seed": 0,
        "n_boot": 300,
        "markersize": 7,
        "markeredgewidth": 0,
        "linewidth": 1.2,
        "legend": legend,
        "ax": ax,
    }
    if frame["n"].nunique() > 1:
        _plot_against_size(frame, measure, styles, options)
    else:
        has_designs = "design" in frame
        seaborn.pointplot(
            frame,
            x=measure,
            y="design" if has_designs else "method",
            dodge=0.5 if has_designs and len(styles) > 1 else False,
            markers=[style.marker for style in styles.values()],
            linestyles="none",
            **options,
        )
        ax.set(xlabel=f"{statistic} {measure}", ylabel="")
    if legend:
        ax.legend().remove()
        handles, names = ax.get_legend_handles_labels()
        column_count = 4 if max(map(len, names)) <= 12 else 2
        ax.figure.legend(
            handles, names, loc="outside upper center", ncols=column_count, frameon=False
        )
    return ax


def _plot_against_size(
    frame: pd.DataFrame, measure: str, styles: dict[str, MethodStyle], options: dict[str, Any]
) -> None:
    """Draw one line per method against n; ``options`` are keyword arguments for seaborn."""
    ax, statistic, sizes = options["ax"], options["estimator"], sorted(frame["n"].unique())
    is_logarithmic = sizes[0] > 0
    offsets = DODGE_WIDTH * ((np.arange(len(styles)) + 0.5) / len(styles) - 0.5)
    steps = frame["method"].map(dict(zip(styles, offsets / (len(sizes) - 1), strict=True)))
    if is_logarithmic:
        dodged_sizes = frame["n"] * (sizes[-1] / sizes[0]) ** steps
    else:
        dodged_sizes = frame["n"] + (sizes[-1] - sizes[0]) * steps
    seaborn.lineplot(
        frame.assign(n=dodged_sizes),
        x="n",
        y=measure,
        style="method",
        style_order=list(styles),
        markers={method: style.marker for method, style in styles.items()},
        dashes={method: style.dashes for method, style in styles.items()},
        err_style="bars",
        err_kws={"elinewidth": 0.7},
        **options,
    )
    ax.set(yscale="log" if statistic == "median" else "linear", ylabel=f"{statistic} {measure}")
    if is_logarithmic:
        ax.set_xscale("log")
        labels_overlap = sizes[-1] < 1.5 * sizes[len(sizes) - 2]
        ax.set_xticks(sizes, map(str, sizes), rotation=90 * labels_overlap)
        ax.xaxis.set_minor_locator(NullLocator())
    else:
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))


def overview(frame: pd.DataFrame, measures: Sequence[str], statistic: str, axis: str) -> Figure:
    """Return a figure of `curves` for each design and measure; ``axis`` labels the axis of n."""
    has_sizes, design_count = frame["n"].nunique() > 1, len(set(frame.get("design", ())))
    designs = list(frame.groupby("design")) if has_sizes and design_count else [("", frame)]
    panels = list(product(designs, measures))
    height = 4.5 if has_sizes else max(4.5, 0.35 * design_count)
    figure = Figure(figsize=(2 + 5 * len(panels), height), layout="constrained")
    for number, ((design, rows), measure) in enumerate(panels, 1):
        ax = figure.add_subplot(1, len(panels), number, title=design)
        curves(rows, measure, statistic, ax, legend=number == len(panels))
        if has_sizes:
            ax.set_xlabel(axis)
    return figure


def model_graph(model: Any, ax: Axes | None = None) -> Axes:
    """Draw the DAG of a `studies.designs.Model` in topological order, with the target as a star."""
    ax, equations = get_or_create_axes(ax), model.environments[0]
    roles = np.insert(model.roles.astype(object), model.target, "target")
    # Heights advance by the golden ratio modulo 1, so that consecutive nodes do not overlap.
    positions = np.c_[np.arange(len(roles)), np.arange(len(roles)) * 0.618 % 1]
    target_edge = {"arrowstyle": "-|>", "color": "black", "linewidth": 1.1}
    other_edge = {"arrowstyle": "-", "color": "0.8", "linewidth": 0.5}
    for node, equation in enumerate(equations):
        for parent in equation.parents:
            touches_target = model.target in (node, parent)
            arrow = {"shrinkA": 5, "shrinkB": 5, **(target_edge if touches_target else other_edge)}
            ends = tuple(positions[node]), tuple(positions[parent])
            ax.annotate("", *ends, arrowprops=arrow, zorder=1 + touches_target)
    for (role, style), marker in zip(ROLE_STYLES.items(), "osD.", strict=True):
        x, y = positions[roles == role].T
        ax.scatter(x, y, 45, style["color"], marker=marker, label=role, zorder=3)
    x, y = positions[model.target]
    ax.scatter(x, y, 220, "black", marker="*", label="Y", zorder=3)
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=5, columnspacing=0.8)
    ax.set_axis_off()
    return ax


def _assign_styles(methods: Sequence[str]) -> dict[str, MethodStyle]:
    """Return each method's style in legend order. An unlisted method takes an unused colour."""
    styles = {method: style for method, style in METHOD_STYLES.items() if method in methods}
    used_colors = {style.color for style in styles.values()}
    colors = sorted((*COLORS, INDIGO, BROWN, OLIVE), key=used_colors.__contains__)
    unlisted = [method for method in methods if method not in styles]
    for method, color, marker in zip(unlisted, cycle(colors), cycle(MARKERS[::-1])):
        styles[method] = MethodStyle(color, marker, DASH_DOTTED)
    return styles
