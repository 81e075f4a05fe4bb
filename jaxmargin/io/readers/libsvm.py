"""LIBSVM's sparse format: a label, then index:value for each feature that is not 0."""

import io
import itertools
import re

import numpy as np

from jaxmargin.data import limits
from jaxmargin.data.dataset import Dataset, Rows, Schema, whole_if_all
from jaxmargin.data.values import to_labels
from jaxmargin.errors import InputError

_QUOTED = "'[^']*'|\"[^\"]*\""
_LABEL = re.compile(rf"{_QUOTED}|\S+")
_ROW = re.compile(
    rf"(([-+\d.,e]+|[^\s:,;|]+|{_QUOTED})\s+)?(qid:\d+\s+)?(\d+:[-+\w.]+\s*)++",
    re.IGNORECASE,
)
_TIME_OF_DAY = re.compile(r"\S+\s+([01]?\d|2[0-3]):[0-5]\d")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)


def _lines(text: str) -> list[tuple[int, str]]:
    bare = (line.partition("#")[0].strip() for line in text.splitlines())
    return [(number, line) for number, line in enumerate(bare, 1) if line]


def is_libsvm(text: str) -> bool:
    """Whether most of the first lines that have more than a label are in this form."""
    lines = (line for _, line in _lines(text[: 2**18]) if re.search(r"[\s:,;|]", line))
    first = list(itertools.islice(lines, 20))
    hours = {found and found[1] for found in map(_TIME_OF_DAY.fullmatch, first)}
    are_times = None not in hours and len(hours) > 1
    rows = sum(bool(_ROW.fullmatch(line)) for line in first)
    return 2 * rows > len(first) and not are_times


def read_libsvm(text: str, source: str, like: Schema | None) -> Dataset:
    """Reads dense rows. Indices count from 1, unless the training file has a 0."""
    numbers, lines = zip(*_lines(text), strict=True)
    labelled = ":" not in lines[0].split()[0]
    words = [next(_LABEL.finditer(line))[0] if labelled else "" for line in lines]
    # scikit-learn takes only numbers as labels, and says so of several in a row.
    named = labelled and not all(
        _NUMBER.fullmatch(word) or "," in word or ":" in word for word in set(words)
    )
    if named or not labelled:
        lines = tuple(f"0 {s[len(w) :]}" for s, w in zip(lines, words, strict=True))
    sparse, y = _parse(lines, numbers, source)
    if named:
        y = to_labels([word.strip("'\"") for word in words], gaps=["?"])
    first, end = int(0 not in sparse.indices), sparse.shape[1]
    warnings = []
    if like is not None:
        if like.levels:
            raise InputError(
                f"{source} cannot give the categories that the model takes"
            )
        if like.n_columns is None and like.positions:
            first = like.positions[0]
        end = first + like.n_features
        if ((sparse.indices < first) | (sparse.indices >= end)).any():
            warnings.append(
                f"indices outside {first} to {end - 1} are new, and left out"
            )
    limits.check_cells(len(y), end - first, source)
    sparse.resize(len(y), end)
    rows = Rows(
        x=sparse[:, first:].toarray(),
        y=whole_if_all(y) if labelled else None,
        source=source,
        lines=np.array(numbers),
    )
    schema = Schema(n_features=end - first, positions=tuple(range(first, end)))
    return Dataset(train=rows, schema=schema, warnings=tuple(warnings))


def _index(part: str) -> int:
    found = re.match(r"(\d{1,18}):", part)
    return int(found[1]) if found else -1


def _parse(lines: tuple[str, ...], numbers: tuple[int, ...], source: str) -> tuple:
    from sklearn.datasets import load_svmlight_file

    try:
        return load_svmlight_file(
            io.BytesIO("\n".join(lines).encode()), zero_based=True
        )
    except (ValueError, OverflowError) as error:
        ordered = tuple(" ".join(sorted(line.split(), key=_index)) for line in lines)
        if ordered != lines:  # scikit-learn wants a row's indices to rise.
            return _parse(ordered, numbers, source)
        if len(lines) == 1:
            raise InputError(
                f"{source}, line {numbers[0]}: not LIBSVM: {error}"
            ) from error
        # scikit-learn does not say which line it was, so halves are tried in turn.
        for half in (slice(len(lines) // 2), slice(len(lines) // 2, None)):
            _parse(lines[half], numbers[half], source)
        raise InputError(f"{source} is not in LIBSVM's format: {error}") from error
