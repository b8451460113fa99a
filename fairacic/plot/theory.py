"""Plots of FAIR's population quantities."""

from collections.abc import Collection, Iterable, Mapping
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from fairacic.fair.theory import Identification, with_environment
from fairacic.graphs import MixedGraph
from fairacic.plot.graphs import draw_graph
from fairacic.plot.studies import METHOD_STYLES
from fairacic.plot.style import COLORS, MARKERS, escape_math, get_or_create_axes


def set_label(names: Iterable[str]) -> str:
    """Format a set of names in sorted order, as "{A, B}"."""
    return "{" + ", ".join(sorted(names)) + "}"


def plot_bias(found: Identification, ax: Axes | None = None, *, gamma: float | None = None) -> Axes:
    """Plot each biased set's bias mean against its bias variance.

    A solid line has slope gamma*. A set on the vertical axis violates Condition 4.5.

    Parameters
    ----------
    found : Identification
        The result of `Population.identify`.
    ax : Axes, optional
        The axes to draw on; by default, those of a new figure.
    gamma : float, optional
        The slope of an additional dashed line.
    """
    ax = get_or_create_axes(ax)
    biased = found.table[found.table.b > 0]
    ax.scatter(biased.d, biased.b, color=COLORS[0], zorder=3, clip_on=False)
    for (name, row), y_offset in zip(biased.iterrows(), cycle([5, -11])):
        ax.annotate(
            escape_math(name), (row.d, row.b), (3, y_offset), textcoords="offset points", size=9
        )
    if np.isfinite(found.gamma_star):
        label = rf"slope $\gamma^\star$ = {found.gamma_star:.3g}"
        ax.axline((0, 0), slope=found.gamma_star, color="black", linewidth=1, label=label)
    if gamma is not None:
        label = rf"slope $\gamma$ = {gamma:.3g}"
        ax.axline((0, 0), slope=gamma, color=COLORS[1], linestyle="--", label=label)
    if ax.get_legend_handles_labels()[1]:
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    ax.locator_params(axis="x", nbins=4)
    ax.set_xlim(0, 1.3 * np.max(biased.d.to_numpy(), initial=0) or 1)
    ax.set_ylim(0, 1.2 * np.max(biased.b.to_numpy(), initial=0) or 1)
    ax.set(xlabel=r"bias variance $\bar{\mathsf{d}}(S)$", ylabel=r"bias mean $\mathsf{b}(S)$")
    return ax


def plot_scores(scores: Mapping[str, float], ax: Axes | None = None, *, best: str = "") -> Axes:
    """Draw a horizontal bar for each entry of ``scores``, and hatch the one labelled ``best``."""
    ax = get_or_create_axes(ax)
    bars = ax.barh([escape_math(name) for name in scores], list(scores.values()), color="0.8")
    for name, bar in zip(scores, bars, strict=True):
        if name == best:
            bar.set(facecolor=COLORS[0], hatch="//")
    ax.invert_yaxis()
    return ax


def plot_selection(
    graph: MixedGraph,
    selected: Collection[str],
    intervened: Collection[str],
    ax: Axes | None = None,
    *,
    positions: Mapping[str, tuple[float, float]] | None = None,
    hidden: Collection[str] = (),
    title: str | None = None,
) -> Axes:
    """Draw a causal graph with an environment node "E", and mark the selected variables.

    Thick edges run from "E" to the ``intervened`` nodes, and the ``selected`` nodes are squares.
    The other parameters are those of `draw_graph`.
    """
    return draw_graph(
        with_environment(graph, intervened),
        ax,
        positions=positions,
        colors={"E": "#F6DDA5", **dict.fromkeys(selected, "#B5DCF2")},
        shapes=dict.fromkeys(selected, "square"),
        bold=[("E", name) for name in intervened],
        hidden=hidden,
        title=title,
    )


def plot_curves(
    table: pd.DataFrame,
    ax: Axes | None = None,
    *,
    scale: str = "log",
    methods: Mapping[str, str] | None = None,
) -> Axes:
    """Plot each column of ``table`` against its index, with its own marker and line style.

    ``scale`` is the matplotlib scale of both axes, such as "log" or "linear". ``methods`` maps
    column names to keys of `METHOD_STYLES`; those columns take that method's style.
    """
    ax = get_or_create_axes(ax)
    for name, marker, line_style in zip(table, cycle(MARKERS), cycle(["-", "--", "-.", ":"])):
        style: dict[str, Any] = {"marker": marker, "linestyle": line_style}
        if methods and name in methods:
            style = METHOD_STYLES[methods[name]]._asdict()
        ax.plot(table[name], markersize=5, label=escape_math(name), **style)
    ax.set(xscale=scale, yscale=scale, xlabel=escape_math(table.index.name or ""))
    if scale == "log":
        ax.set_xticks([], minor=True)
        ax.set_xticks(table.index, [f"{value:,g}" for value in table.index])
    ax.legend()
    return ax
