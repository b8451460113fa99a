"""Validation and writing of the file that ``--plot`` names."""

from __future__ import annotations

import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PLOT_SUFFIXES = (".png", ".svg", ".pdf", ".jpg")


def validate_plot_path(path: Path, inputs: list[Path]) -> None:
    """Refuse a plot that cannot be saved, or that would replace one of the inputs."""
    existed = path.exists()
    if existed and any(other.exists() and path.samefile(other) for other in inputs):
        raise ValueError(f"The plot would overwrite the input {path}; choose another name.")
    if path.suffix.lower() not in PLOT_SUFFIXES:
        raise ValueError(f"The plot's name, {path}, must end in one of {', '.join(PLOT_SUFFIXES)}.")
    try:
        path.open("ab").close()
    except OSError as error:
        raise ValueError(f"Cannot write the plot {path}: {error.strerror}.") from None
    if not existed:
        path.resolve().unlink()


def save_plot(figure: Figure, path: Path) -> None:
    """Write ``figure`` to ``path``, with SVG text as text, and report any missing glyphs."""
    from matplotlib import rc_context

    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure.savefig(path, dpi=130)
    if path.suffix.lower() != ".svg" and any("Glyph" in str(item.message) for item in caught):
        print("Note: The plot's font lacks some characters; an .svg shows them.", file=sys.stderr)
