"""The decision rule on posterior draws of effects, and the ranking of experiments."""

from __future__ import annotations

import numpy as np


def compute_support(draws: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """Return, for each column of `draws`, the share within its margin of the column's median.

    An effect is claimed without an experiment when this reaches MIN_SUPPORT.
    """
    return (abs(draws - np.median(draws, axis=0)) <= margins).mean(axis=0)


def compute_priorities(supports: np.ndarray, ancestry: np.ndarray) -> np.ndarray:
    """Return a rough count of the pending columns that an experiment on each would settle.

    An experiment settles its own column, and is an instrument for that column's descendants. It
    tells more about them when the models disagree more about the column, that is, at low support.
    `ancestry` is the share of models with a path, indexed [descendant, ancestor or itself].
    """
    return 1 + (1 - supports) * ancestry.sum(axis=0)
