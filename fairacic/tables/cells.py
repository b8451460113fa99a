"""Parsing of text cells into numbers and labels, with either decimal mark."""

import re
import unicodedata
from collections.abc import Collection, Iterator
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fairacic.tables.columns import MAX_NUMERIC_LABELS, MISSING_MARKER_PATTERN, is_numeric_column

SAMPLE_SIZE = 200  # cells from which a column is recognized as plain text
_IRREGULAR_SPACES = "[\u00a0\u202f\ufeff\r\n]+"
_GROUP_MARKS = "[ '\u2019]"  # thousands separators that are never a decimal mark


def _compile_number(decimal: str, group: str) -> re.Pattern[str]:
    """Return the regular expression of a number with these decimal and digit group marks."""
    integer = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:(?:{group}|{_GROUP_MARKS})[0-9]{{3}})+)"
    mantissa = rf"(?:{integer}(?:{decimal}[0-9]*)?|{decimal}[0-9]+)"
    return re.compile(rf"[-+]?{mantissa}(?:[eE][-+]?[0-9]+)?")


NUMBER_BY_MARK = {".": _compile_number(r"\.", ","), ",": _compile_number(",", r"\.")}
NUMBER = re.compile(f"(?:{'|'.join(number.pattern for number in NUMBER_BY_MARK.values())})")
AMBIGUOUS_NUMBER_PATTERN = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
ZERO_PADDED_PATTERN = r"0\d+"
_VALUE = re.compile(rf"(?:\u2212?{NUMBER.pattern} ?%?|(?i:true|false)|{MISSING_MARKER_PATTERN})")


def normalize_cells(column: pd.Series) -> pd.Series:
    """Return cells as stripped NFC text with regular spaces; an empty cell becomes missing."""
    if column.dtype.kind == "f":
        column = column.convert_dtypes()  # the label is 1, not 1.0
    text = column.astype("string[pyarrow]")
    array = pa.array(text)
    if len(array[:SAMPLE_SIZE].unique()) < SAMPLE_SIZE / 2:
        array = array.unique()  # labels repeat, so each is checked once
    is_regular = pc.and_(pc.ascii_is_printable(array), pc.equal(pc.ascii_trim(array, " "), array))
    irregular = array.filter(pc.invert(pc.and_(is_regular, pc.not_equal(array, "")))).unique()
    changes = {
        old: new for old in irregular.to_pylist() if (new := normalize_name(old) or None) != old
    }
    if not changes:
        return text
    return text.mask(text.isin(changes), text.map(changes).astype(text.dtype))


def normalize_name(text: str) -> str:
    """Return a name as stripped NFC text with regular spaces, as a file's header is read."""
    return unicodedata.normalize("NFC", re.sub(_IRREGULAR_SPACES, " ", text).strip())


def iterate_text_columns(frame: pd.DataFrame) -> Iterator[tuple[Any, pd.Series]]:
    """Yield the columns of text, categories or mixed values, without accessing the others."""
    return ((key, frame[key]) for key, dtype in frame.dtypes.items() if dtype.kind == "O")


def find_decimal_marks(cells: str) -> set[str]:
    """Return the decimal marks that some line of ``cells`` determines, as 0,5 and 1,234.5 do."""
    return {
        mark
        for mark, other in (".,", ",.")
        if (mark in cells or re.search(rf"[{other}][0-9]{{3}}[{other}]", cells))
        and re.search(
            rf"(?m)^(?!{NUMBER_BY_MARK[other].pattern}$){NUMBER_BY_MARK[mark].pattern}$", cells
        )
    }


def parse_cells(frame: pd.DataFrame, decimal_marks: set[str], labels: Collection[str]) -> None:
    """Convert, in place, normalized text columns to numbers, and ``labels`` to categories.

    A cell such as 1,234 takes the decimal mark that its column shows, or else the table's
    ``decimal_marks``. Among numbers, a marker such as NA is a missing value. Other cells stay
    text, so that the caller's error can name them.
    """
    for name, dtype in frame.dtypes.items():
        if name in labels or isinstance(dtype, pd.CategoricalDtype):
            frame[name] = to_categorical(normalize_cells(frame[name]))
        elif dtype.kind == "O" and _has_values(frame[name]):
            frame[name] = _parse_column(frame[name], decimal_marks)


def to_categorical(text: pd.Series) -> pd.Series:
    """Return text as categories in natural order, in which 2 comes before 10."""
    column = text.astype("category")
    levels = sorted(column.cat.categories, key=lambda s: (s.zfill(20) if s.isdigit() else s, s))
    return column.cat.reorder_categories(levels)


def _has_values(text: pd.Series) -> bool:
    """Return whether a sample of a text column holds a number, a Boolean or a missing marker."""
    cells = pa.array(text).drop_null()
    return any(map(_VALUE.fullmatch, cells[:: len(cells) // SAMPLE_SIZE + 1].unique().to_pylist()))


def _parse_column(text: pd.Series, decimal_marks: set[str]) -> pd.Series:
    """Return a text column as numbers or Booleans if its cells mostly are, else as labels.

    Zero-padded codes with few distinct values become categories.
    """
    cells = text.dropna()
    is_code = cells.str.isdigit().all() and cells.nunique() <= MAX_NUMERIC_LABELS
    if is_code and cells.str.fullmatch(ZERO_PADDED_PATTERN).any():
        return to_categorical(text)
    present = text.mask(text.str.fullmatch(MISSING_MARKER_PATTERN, na=False))
    values = present.str.lower().map({"true": True, "false": False})
    if values.count() <= present.count() / 2:
        values = _parse_numbers(present, decimal_marks)
    if not values.count():
        return text
    is_unparsed = present.notna() & values.isna()
    if not is_unparsed.any():
        return values
    mixed = values.astype(object).mask(is_unparsed, text)
    return mixed if is_numeric_column(mixed) else text


def _parse_numbers(text: pd.Series, decimal_marks: set[str]) -> pd.Series:
    """Return the cells that are numbers as floats, with NaN for the rest."""
    text, is_percent = text.str.replace("\u2212", "-"), text.str.endswith("%", na=False)
    divisor = 100 if is_percent.sum() > text.count() / 2 else 1
    if divisor == 100:
        text = text.where(is_percent).str.rstrip("% ")
    numbers = text[text.str.fullmatch(NUMBER.pattern, na=False)]
    punctuated = numbers[numbers.str.contains("[.,]")]
    decimal_marks = find_decimal_marks("\n".join(punctuated)) or decimal_marks
    if len(numbers) <= text.count() / 2 or punctuated.empty:
        decimal_marks = {"."}
    elif not decimal_marks and numbers.str.contains(".", regex=False).all():
        decimal_marks = {"."}  # with a thousands separator, some numbers would have none
    if len(decimal_marks) != 1:
        raise ValueError(
            f"column {text.name!r} has an ambiguous decimal mark ({punctuated.iloc[0]!r} in line "
            f"{punctuated.index[0]}); use one decimal mark and no thousands separators."
        )
    (mark,) = decimal_marks
    digits = text.where(text.str.fullmatch(NUMBER_BY_MARK[mark].pattern, na=False))
    digits = digits.str.replace(f"{_GROUP_MARKS}|[{'.,'.replace(mark, '')}]", "", regex=True)
    return digits.str.replace(",", ".").astype("float64[pyarrow]").astype(float) / divisor
