"""Every command writes its plot through one function."""

from xml.etree import ElementTree

import pytest
from matplotlib.figure import Figure

from fairacic import ACIC
from fairacic.cli import main
from fairacic.cli.plot_files import save_plot
from fairacic.studies.acic_design import random_design


def test_acic_report_keeps_svg_text_as_text(tmp_path):
    design = random_design(0, nodes=4, hidden=0)
    study = ACIC(design.model.sample(200, 0), design.target, graph=design.pag)
    study.save(study_path := tmp_path / "study.json")
    assert main(["acic", "report", str(study_path), "--plot", str(tmp_path / "plot.svg")]) == 0
    texts = {node.text for node in ElementTree.parse(tmp_path / "plot.svg").findall(".//{*}text")}
    assert set(design.model.observed) <= texts


@pytest.mark.parametrize(
    ("name", "has_note"), [("a.png", True), ("a.svg", False), ("a.SVG", False)]
)
def test_missing_glyphs_are_reported_unless_the_format_is_svg(tmp_path, capsys, name, has_note):
    figure = Figure(figsize=(1, 1))
    figure.text(0, 0, "価格")
    save_plot(figure, tmp_path / name)
    assert ("font lacks" in capsys.readouterr().err) == has_note
