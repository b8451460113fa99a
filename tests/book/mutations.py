"""Check that an error in a theorem's formula makes its chapter fail.

Run `make mutate`; plain pytest does not collect this file. Each chapter runs
once, and the process forks before each cell that has a mutation in mutations.toml.
"""

import multiprocessing
import sys
import tomllib
from pathlib import Path

import jupytext
import matplotlib.pyplot as plt
import pytest

BOOK = Path(__file__).resolve().parents[2] / "book"
MUTATIONS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))["mutation"]
ASSERTION_EXIT_CODE = 3

pytestmark = pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")


def run_cells(sources, namespace):
    for source in sources:
        exec(source, namespace)
        plt.close("all")


def fails_an_assertion(sources, namespace):
    """Run `sources` in a fork, so that `namespace` is unchanged. Other exceptions give False."""

    def run_and_exit():
        try:
            run_cells(sources, namespace)
        except AssertionError:
            sys.exit(ASSERTION_EXIT_CODE)

    process = multiprocessing.get_context("fork").Process(target=run_and_exit)
    process.start()
    process.join()
    return process.exitcode == ASSERTION_EXIT_CODE


@pytest.mark.parametrize("chapter", sorted({mutation["chapter"] for mutation in MUTATIONS}))
def test_each_mutation_fails_its_chapter(chapter):
    plt.switch_backend("agg")
    cells = jupytext.read(BOOK / f"{chapter}.md").cells
    sources = [cell.source for cell in cells if cell.cell_type == "code"]
    mutations = [mutation for mutation in MUTATIONS if mutation["chapter"] == chapter]
    namespace, detected = {}, []
    for index, source in enumerate(sources):
        for mutation in (mutation for mutation in mutations if mutation["old"] in source):
            mutated_source = source.replace(mutation["old"], mutation["new"])
            if fails_an_assertion([mutated_source, *sources[index + 1 :]], namespace):
                detected.append(mutation)
        run_cells([source], namespace)  # the unchanged chapter must pass
    assert [mutation for mutation in mutations if mutation not in detected] == []
