"""Time the largest input that each size limit admits, and store the results.

Run with ``python -m benchmarks.limits``, on Linux; it needs about 12 GB of memory. Each input is
at one limit, and is built to be costly there.
"""

import zipfile
from functools import partial

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks import suite
from benchmarks.suite import prepare_fit, sample_linear, sample_with_noise_columns
from fairacic import FAIRClassifier
from fairacic.fair import encoding, preprocessing, rows
from fairacic.fair.selection import gamma_path, invariant_set, subset_search
from fairacic.studies.stored import store
from fairacic.tables import limits as file_limits
from fairacic.tables import read_table

BLOCK_CELLS = 10**6  # a large file repeats one block of rows


def prepare_text_read(cell_count, column_count):
    """Return a call that reads a CSV file whose cells take 8 bytes each."""
    values = np.random.default_rng(0).uniform(1, 9, (BLOCK_CELLS // column_count, column_count))
    block, path = pd.DataFrame(values).add_prefix("x"), suite.get_temporary_path("large.csv")
    text = block.to_csv(index=False, header=False, float_format="%.5f")
    with path.open("w") as file:
        file.write(",".join(block.columns) + "\n")
        file.writelines([text] * (cell_count // BLOCK_CELLS - 1))
    return partial(read_table, path)


def prepare_workbook_read(byte_count):
    """Return a call that reads a workbook whose sheet unpacks to nearly ``byte_count`` bytes."""
    template, path = (suite.get_temporary_path(f"{name}.xlsx") for name in ("small", "large"))
    pd.DataFrame(columns=list("abcdefghij")).to_excel(template, index=False)
    row = b"<row>" + b"<c><v>1.234567890123456</v></c>" * 10 + b"</row>"
    body = row * int(0.99 * byte_count / len(row)) + b"</sheetData>"
    with zipfile.ZipFile(template) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"</sheetData>", body))
    return partial(read_table, path)


def prepare_categorical_fit(category_count, level_count):
    X, y, env = sample_linear(5000, 15)
    rng, table = np.random.default_rng(0), pd.DataFrame(X)
    for index in range(category_count):
        codes = rng.integers(level_count, size=len(y))
        table[f"category{index}"] = pd.Categorical(codes)
        y = y + rng.normal(size=level_count)[codes]
    return prepare_fit((table, y, env))


def prepare_classification(class_count):
    X, y, env = sample_linear(5000, 15)
    return prepare_fit((X, pd.qcut(y, class_count, labels=False), env), FAIRClassifier)


def prepare_large_gram_fit(cell_count, environment_count=500):
    X, y, env = suite.sample_small_environments(environment_count)
    noise_count = int(0.98 * np.sqrt(cell_count / environment_count)) - X.shape[1]
    noise = np.random.default_rng(0).normal(size=(len(y), noise_count))
    return prepare_fit((np.c_[X, noise], y, env), predictor="linear", gamma=36)


# Each limit's name and value, the rest of its input, and a function from the value to a call.
LIMITS = [
    (
        "Cells in a table",
        file_limits.MAX_CELLS,
        "reading text, 500 columns",
        lambda count: prepare_text_read(count, 500),
    ),
    (
        "Bytes in a file, or in unpacked Parquet",
        file_limits.MAX_BYTES,
        "reading text, 20 columns",
        lambda count: prepare_text_read(min(count // 8, file_limits.MAX_CELLS), 20),
    ),
    (
        "Bytes in an unpacked workbook",
        file_limits.MAX_WORKBOOK_BYTES,
        "reading 10 columns",
        prepare_workbook_read,
    ),
    (
        "Columns in a text file",
        file_limits.MAX_WIDTH,
        "reading 1,600 rows",
        lambda count: prepare_text_read(1600 * count, count),
    ),
    (
        "Columns in a fit, counting each level of a category",
        preprocessing.MAX_COLUMNS,
        "1,600 rows",
        lambda count: prepare_fit(sample_with_noise_columns(count)),
    ),
    (
        "The same with a number for gamma",
        preprocessing.MAX_COLUMNS_AT_FIXED_GAMMA,
        "1,600 rows",
        lambda count: prepare_fit(sample_with_noise_columns(count), predictor="linear", gamma=36),
    ),
    (
        "Levels of a category",
        preprocessing.MAX_LEVELS,
        "10,000 rows; 10 such categories, all causes",
        partial(prepare_categorical_fit, 10),
    ),
    (
        "Environments",
        rows.MAX_ENVIRONMENTS,
        "20 rows each, 15 columns",
        lambda count: prepare_fit(suite.sample_small_environments(count)),
    ),
    (
        "Environments times the squared number of terms",
        gamma_path.MAX_GRAM_CELLS,
        "500 environments of 20 rows, a number for gamma",
        prepare_large_gram_fit,
    ),
    ("Classes", encoding.MAX_CLASSES, "10,000 rows, 15 columns", prepare_classification),
    (
        "Variables for exhaustive search",
        subset_search.MAX_EXHAUSTIVE_VARIABLES,
        "4,000 rows in 2 environments",
        lambda count: prepare_fit(sample_linear(d=count), gamma=36, solver="exhaustive"),
    ),
    (
        "Columns for a discriminator of products",
        invariant_set.MAX_PAIRED_COLUMNS,
        "4,000 rows",
        lambda count: prepare_fit(
            sample_linear(d=count), predictor="linear", discriminator="interactions"
        ),
    ),
]


def measure_limits():
    """Yield each limit's row, with the CPU seconds and the megabytes of its input."""
    for name, value, description, prepare_call in LIMITS:
        row = name, value, description, *suite.measure_call(prepare_call(value))
        print(*row, flush=True)
        yield row


if __name__ == "__main__":
    with threadpool_limits(1), suite.TEMPORARY_DIRECTORY:
        suite.warm_up()
        columns = ["limit", "value", "input", "seconds", "megabytes"]
        table = pd.DataFrame(measure_limits(), columns=columns)
    store("limits", table, "python -m benchmarks.limits")
