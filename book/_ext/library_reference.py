"""Adjust autodoc's output, and link each library name in the prose to its reference entry."""

import inspect
import re
from functools import cache
from pkgutil import resolve_name

from docutils import nodes
from sphinx import addnodes
from sphinx.util.docstrings import prepare_docstring
from sphinx.util.nodes import make_refnode

# A name, with the call arguments or the keyword value that may follow it.
NAME = re.compile(r"(?:(?:model|study)?\.)?(?P<name>[A-Za-z][\w.]*)(?P<suffix>\(.*\)|=.*)?")
FAIR_ESTIMATOR, ACIC_STUDY = "fairacic.FAIRRegressor", "fairacic.ACIC"
UNLINKED_PARENTS = (nodes.reference, nodes.title, addnodes.desc_signature, addnodes.literal_strong)


@cache
def get_parameters_and_attributes(entry_name):
    """Return the names that a class or a method documents in its own entry."""
    documented = resolve_name(entry_name)
    attributes = re.findall(r"\b[a-z]\w+_\b", inspect.getdoc(documented))
    return {*inspect.signature(documented).parameters, *attributes} - {"self"}


def find_entry(text, entry_names, default_class):
    """Return the name of the reference entry for the inline code `text`, or None.

    A member of `default_class` wins over its namesakes, and any other name must be unique.
    A single lower-case word may be a column's name, so it matches only such a member, or a
    parameter of that class or of its `fit`.
    """
    match = NAME.fullmatch(text)
    if not match:
        return None
    name, suffix = match["name"], match["suffix"] or ""
    is_keyword = suffix.startswith("=")
    if not is_keyword and f"{default_class}.{name}" in entry_names:
        return f"{default_class}.{name}"
    is_single_word = name.isalpha() and name.islower() and not suffix
    candidates = [entry for entry in entry_names if f".{entry}".endswith(f".{name}")]
    if not (is_keyword or is_single_word) and len(candidates) == 1:
        return candidates[0]
    for entry in default_class, f"{default_class}.fit":
        if entry in entry_names and len(name) > 2 and name in get_parameters_and_attributes(entry):
            return entry
    return None


def link_library_names(app, doctree, docname):
    objects = app.env.get_domain("py").objects
    entries = {name: entry for name, entry in objects.items() if not entry.aliased}
    default_class = ACIC_STUDY if "acic" in docname else FAIR_ESTIMATOR
    for literal in list(doctree.findall(nodes.literal)):
        if isinstance(literal.parent, UNLINKED_PARENTS):
            continue
        entry = entries.get(name := find_entry(literal.astext(), entries, default_class))
        if entry and entry.docname != docname:
            link = make_refnode(
                app.builder, docname, entry.docname, entry.node_id, literal.deepcopy(), name
            )
            literal.parent.replace(literal, link)


def restore_property_docstring(app, what, name, member, options, lines):
    """Undo napoleon, which reads whatever precedes a colon as the property's type."""
    if what == "property" and member.__doc__ and "\n---" not in inspect.getdoc(member):
        lines[:] = prepare_docstring(member.__doc__)


def skip_tuple_field(app, what, name, member, skip, options):
    """Leave out a named tuple's fields, whose only text is their index."""
    return True if str(member.__doc__).startswith("Alias for field number") else None


def setup(app):
    app.connect("autodoc-skip-member", skip_tuple_field)
    app.connect("autodoc-process-docstring", restore_property_docstring, priority=600)
    app.connect("doctree-resolved", link_library_names)
    return {"parallel_read_safe": True}
