"""From an ONNX graph's inputs, in the user's units, to the rows that a model sees."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from jaxmargin._base.arrays import precision_of
from jaxmargin.data.categories import MISSING_CODE, NEW_CODE, OTHERS, codes_of, tidied
from jaxmargin.data.dataset import Schema
from jaxmargin.data.readings import is_time_format
from jaxmargin.data.scaling import Scaling
from jaxmargin.data.values import MISSING_WORDS, to_number
from jaxmargin.invariances.images import Preprocessing
from jaxmargin.io.onnx.graph import Graph, Tensor
from jaxmargin.predictors.spelling import column_names

_MOST_ROUNDING = 1e-4  # Of a column's spread.
_LARGEST = 2.0**24  # Above it, float32 skips whole numbers.
_RANGE = 1e30  # Of spreads that float32 holds with room to spare.


def too_fine_for_float32(scaling: Scaling, schema: Schema) -> list[int]:
    """The features that float32 would blur: times, and those far from 0 or from 1."""
    size, gain = np.abs(scaling.offset), np.abs(scaling.gain)
    none = [None] * len(gain)
    blurred = (size > _LARGEST) | (size / _LARGEST * gain > _MOST_ROUNDING)
    blurred |= (gain > _RANGE) | (gain < 1 / _RANGE)
    blurred |= [is_time_format(form) for form in schema.formats or none]
    blurred &= [level is None for level in schema.levels or none]
    return np.flatnonzero(blurred & (gain > 0)).tolist()


def read_features(graph: Graph, schema: Schema, dtype: str) -> Tensor:
    """Declares the inputs, and returns the features: (rows, features)."""
    if schema.resamples and schema.signal_shape:
        values = graph.input("X", dtype, "values").cast(graph.wide)
        return _resampled(values, *schema.signal_shape)
    if not (categories := schema.categories()):
        return graph.input("X", dtype, schema.n_features).cast(graph.wide)
    inputs = [
        graph.input(name, object if j in categories else dtype, 1)
        for j, name in enumerate(column_names(schema))
    ]
    parts = [
        _one_hot(column, categories[j]) if j in categories else column.cast(graph.wide)
        for j, column in enumerate(inputs)
    ]
    return graph.op("Concat", *parts, axis=1)


def _resampled(values: Tensor, channels: int, steps: int) -> Tensor:
    """As `data.series.of_one_length`, for rows of any one length."""
    graph, series = values.graph, values.op("Reshape", [0, channels, -1])
    last = (series.op("Shape", start=2) - 1).cast(graph.wide)
    places = graph.constant(np.arange(steps), graph.wide) * last
    places /= graph.constant(max(1, steps - 1), graph.wide)
    before = places.cast(np.int64)
    share = places - before.cast(graph.wide)
    after = before + share.op("Greater", graph.constant(0, graph.wide)).cast(np.int64)
    low, high = (series.op("Gather", at, axis=2) for at in (before, after))
    return (low + (high - low) * share).split_rows(channels * steps)


def _spellings(level: str) -> Iterator[str]:
    """The usual ways to write a category. The file cannot compare text loosely."""
    words = [level]
    if (number := to_number(level, ".")) is not None and abs(number) < 2**53:
        words += map(str, [number, np.float32(number), float(np.float32(number))])
        words += [str(int(number))] * number.is_integer()
        words += [str(bool(number))] * (number in (0, 1))
    for word in words:
        for own in (word, word.lower(), word.upper(), word.title(), word.capitalize()):
            yield from (own, f"{own} ", f" {own}")


def _one_hot(words: Tensor, levels: list[str]) -> Tensor:
    """As `data.categories.one_hot`: NaN for a missing category, and 0 for a new one."""
    spellings = [*dict.fromkeys(own for level in levels for own in _spellings(level))]
    meant = [tidied(own.strip()) for own in spellings]
    codes = dict(zip(spellings, codes_of(meant, levels), strict=True))
    for word in sorted(MISSING_WORDS):
        for letters in itertools.product(*zip(word, word.upper(), strict=True)):
            if (gap := "".join(letters)) not in levels:
                codes[gap] = MISSING_CODE
    code = words.op(
        "LabelEncoder",
        domain="ai.onnx.ml",
        keys_strings=[*codes],
        values_int64s=[*codes.values()],
        default_int64=levels.index(OTHERS) if OTHERS in levels else NEW_CODE,
    )
    graph = words.graph
    marks = code.op("Equal", np.arange(len(levels))).cast(graph.wide)
    nan = graph.constant(np.nan, graph.wide)
    return code.op("Equal", MISSING_CODE).where(nan, marks)


def scale(x: Tensor, scaling: Scaling) -> tuple[Tensor, Tensor]:
    """`Scaling.apply`; and the same rows without the gaps that are allowed."""
    # In float32, the offset takes a second term to keep its digits.
    wide, constant = x.graph.wide, x.graph.constant
    centred = x - constant(offset := scaling.offset.astype(wide), wide)
    gain = constant(scaling.gain, wide)
    rest = (scaling.offset - offset) * scaling.gain
    scaled = (centred * gain).cast()
    scaled = scaled - rest if rest.any() else scaled
    filled = x.is_nan().where(0.0, scaled) if scaling.impute else scaled
    return scaled if scaling.keeps_gaps else filled, filled


def preprocess(x: Tensor, preprocessing: Preprocessing) -> Tensor:
    """`Preprocessing.apply`, for one that is linear: a matrix along each axis."""
    shape, graph = preprocessing.shape, x.graph
    with precision_of(graph.dtype):
        down, across = map(np.asarray, preprocessing._matrices(shape))
    channels = np.eye(math.prod(shape[2:]))
    ink = x - np.asarray(preprocessing.blank, graph.dtype)
    lines = ink.split_rows(shape[0], math.prod(shape[1:])) @ np.kron(across.T, channels)
    columns = lines.op("Transpose", perm=[0, 2, 1]) @ down.T
    image = columns.op("Transpose", perm=[0, 2, 1])
    return image.split_rows(math.prod(preprocessing.output_shape))
