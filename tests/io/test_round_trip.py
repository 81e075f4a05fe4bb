"""Random tables read back the same from text, workbooks, Parquet and data frames."""

import csv
import io

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet

from jaxmargin import InputError
from jaxmargin.data.frames import read_frame

WORDS = ["red", "dark blue", 'say "hi"', "it's", "a, b", "x; y", "p|q", "Type 1", "é"]
NAMES = ["width", "cell type", "weight, kg", 'size "L"', "age", "größe"]


def random_table(rng):
    """The header and the rows. None is a gap, and the last column is the label."""
    n, columns = rng.integers(8, 40), []
    gaps = rng.choice([0, 0.05, 0.3])
    for kind in rng.choice(["real", "whole", "word"], rng.integers(2, 6)):
        cells = {
            "real": rng.normal(0, 50, n).round(2),
            "whole": rng.integers(0, 9, n),
            "word": rng.choice(rng.choice(WORDS, 3), n),
        }[kind].tolist()
        lost = rng.random(n) < gaps
        lost[rng.integers(n)] = False
        columns.append([None if gap else c for c, gap in zip(cells, lost, strict=True)])
    names = [*rng.choice(NAMES, len(columns), replace=False).tolist(), "kind"]
    columns.append(rng.choice(rng.choice(WORDS, 2, replace=False), n).tolist())
    return names, [list(row) for row in zip(*columns, strict=True)]


def features(rows):
    """What pandas makes of the columns before the label."""
    parts = []
    for _, column in pd.DataFrame(rows).iloc[:, :-1].items():
        numeric = column.dtype.kind in "if"
        part = column.to_frame() if numeric else pd.get_dummies(column)
        parts.append(part.astype(float).mask(column.isna()))
    return np.hstack(parts)


def as_text(lines, separator, rng):
    text = io.StringIO()
    ending, quoting = rng.choice(["\n", "\r\n"]), int(rng.choice(2, p=[0.8, 0.2]))
    csv.writer(
        text, delimiter=separator, lineterminator=ending, quoting=quoting
    ).writerows(lines)
    return text.getvalue()


def as_workbook(lines):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for line in lines:
        book.active.append(line)
    book.save(file)
    return file.getvalue()


def as_parquet(columns):
    parquet.write_table(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("seed", range(4))
def test_a_table_reads_the_same_however_it_is_saved(seed, read):
    rng, asked, tables = np.random.default_rng(seed), 0, 40
    for _ in range(tables):
        names, rows = random_table(rng)
        x, y = features(rows), [row[-1] for row in rows]
        padding = [None] * (len(names) - 1) * rng.integers(2)
        title = [["Survey of 2020", *padding]] * rng.integers(2)
        lines = [*title, names, *rows]
        files = [as_text(lines, mark, rng) for mark in ("\t", rng.choice([*",;|"]))]
        columns = dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
        for content in (*files, as_workbook(lines), as_parquet(columns)):
            try:
                dataset = read(content)
            except InputError as error:
                assert "`header=True`" in str(error), content
                dataset, asked = read(content, header=True), asked + 1
            np.testing.assert_array_equal(dataset.train.x, x, str(content))
            assert dataset.train.y.tolist() == y, content
            assert dataset.schema.columns().names == tuple(names[:-1]), content
        del columns["kind"]
        for make in (pd.DataFrame, pl.DataFrame, pa.table):
            frame = read_frame(make(columns), "X")
            np.testing.assert_array_equal(frame.train.x, x)
            assert frame.schema.feature_names == dataset.schema.feature_names
    assert asked <= tables / 10
