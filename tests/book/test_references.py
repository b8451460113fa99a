"""The index of results covers both papers, and the book's labels and citations lead somewhere."""

import re
import tomllib
from collections import Counter
from pathlib import Path

from pybtex.database import parse_file

BOOK = Path(__file__).resolve().parents[2] / "book"
SOURCES = [p.read_text("utf-8") for p in BOOK.rglob("*.md") if ".ipynb_checkpoints" not in p.parts]
INDEX_OF_RESULTS = (BOOK / "results.md").read_text("utf-8")


def list_items(kind, last_number, prefix=""):
    return [f"{kind} {prefix}{number}" for number in range(1, last_number + 1)]


PAPER_ITEMS = {
    "FAIR": [
        *("Theorem 4.1", "Corollary 4.2", "Theorem 4.3", "Proposition 4.4", "Proposition 4.5"),
        *("Theorem 5.1", "Condition A.1", "Algorithm 1"),
        *(f"Theorem B.{number}" for number in (2, 3, 4, 9, 10, 11, 12)),
        *(f"Proposition B.{number}" for number in (1, 5, 6, 7, 8)),
        *list_items("Proposition", 3, "A."),
        *list_items("Condition", 8, "4."),
        *list_items("Condition", 16, "B."),
        *list_items("Definition", 5),
        *list_items("Example", 7),
        *list_items("Remark", 5),
        *list_items("Table", 2),
        *list_items("Figure", 5),
    ],
    "ACIC": [
        *("Assumption 1", "Lemma 4", "Rule 11", "Table 1"),
        *(f"Theorem {number}" for number in (2, 3, 9)),
        *(f"Proposition {number}" for number in (1, 5, 6, 7, 8, 10)),
        *list_items("Definition", 5),
        *list_items("Algorithm", 2),
        *list_items("Equation", 3),
        *list_items("Figure", 3),
    ],
}


def test_the_index_links_every_numbered_item_to_its_own_label():
    expected = [
        (item, re.sub(r"\W", "-", f"{paper} {item}".lower()))
        for paper, items in PAPER_ITEMS.items()
        for item in items
    ]
    actual = re.findall(r"(?m)^\| \[([^]]+)\]\(#([\w-]+)\)", INDEX_OF_RESULTS)
    assert sorted(actual) == sorted(expected)


def test_each_link_of_the_index_resolves_to_one_heading():
    label_pattern = re.compile(r"(?m)^\(([\w-]+)\)=(?=\s+(?:\([\w-]+\)=\s+)*#)")
    label_counts = Counter(label for text in SOURCES for label in label_pattern.findall(text))
    linked_labels = re.findall(r"\]\(#([\w-]+)\)", INDEX_OF_RESULTS)
    assert len(linked_labels) > 90
    assert [label for label in linked_labels if label_counts[label] != 1] == []


def test_each_theorem_has_a_mutation_that_applies_to_its_chapter():
    mutations = tomllib.loads(Path(__file__).with_name("mutations.toml").read_text("utf-8"))
    covered_labels = set()
    for mutation in mutations["mutation"]:
        source = (BOOK / f"{mutation['chapter']}.md").read_text("utf-8")
        assert source.count(mutation["old"]) == 1, mutation
        covered_labels.update(mutation["results"])
    labels = re.findall(r"#(\w+-(?:theorem|corollary|proposition|lemma)-[\w-]+)", INDEX_OF_RESULTS)
    assert len(labels) > 30
    assert set(labels) - covered_labels == set()


def test_bibliography_entries_have_a_doi_or_a_link():
    entries = parse_file(BOOK / "references.bib").entries
    unlinked = [key for key, e in entries.items() if not {"doi", "eprint", "url"} & set(e.fields)]
    assert unlinked == ["zhao2005"]  # No address of this article could be confirmed.
