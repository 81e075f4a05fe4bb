"""A model's scores on labelled rows, beside those of one answer for all of them."""

from typing import Any

import numpy as np

from jaxmargin.data.dataset import unlabelled, whole_if_all


class Tally:
    """Adds up a classifier's answers a block at a time. Every row counts once.

    Args:
      n_classes: How many classes the model knows.
      n_labels: How many the rows may have; those that it does not know come last.
    """

    def __init__(self, n_classes: int, n_labels: int) -> None:
        self.matrix = np.zeros((n_labels, n_labels), int)
        self._n_classes = n_classes
        self._surprise = self._squares = 0.0
        self._chances: tuple[list[np.ndarray], list[np.ndarray]] = [], []

    def add(self, y: np.ndarray, guess: np.ndarray, chances: np.ndarray) -> None:
        """Counts some rows.

        Args:
          y: Their true class numbers, (rows,).
          guess: The predicted ones, (rows,).
          chances: Probabilities, (rows, n_classes); NaN if the model has none.
        """
        np.add.at(self.matrix, (y, guess), 1)
        known = y < self._n_classes
        own = chances[np.arange(len(y)), y * known] * known
        # As in scikit-learn, one confident mistake does not make the loss infinite.
        least = np.finfo(np.result_type(own, np.float32)).eps
        self._surprise -= np.log(np.maximum(own, least), dtype=float).sum()
        self._squares += np.square(chances).sum(dtype=float) + np.sum(1 - 2.0 * own)
        if self._n_classes == 2:
            for label, seen in enumerate(self._chances):
                seen.append(chances[y == label, 1])

    def scores(self, majority: int | None = None) -> dict[str, Any]:
        """The scores of the rows so far, of which there must be some.

        Args:
          majority: The class to compare with always answering; by default the commonest
            among these rows.

        Returns:
          The scores by name. Those of probabilities are None where they do not apply.
          As in scikit-learn, the Brier score of two classes counts only one of them.
        """
        right, sizes = self.matrix.diagonal(), self.matrix.sum(1)
        n, graded = int(sizes.sum()), np.isfinite(self._surprise)
        commonest = sizes.max() if majority is None else sizes[majority]
        ranked = graded and self._n_classes == 2 and sizes[:2].all()
        halved = 1 + (self._n_classes == 2)
        return {
            "error": int(n - right.sum()) / n,
            "majority_error": int(n - commonest) / n,
            "balanced_accuracy": float(np.mean(right[sizes > 0] / sizes[sizes > 0])),
            "log_loss": float(self._surprise / n) if graded else None,
            "brier": float(self._squares / n / halved) if graded else None,
            "auc": _auc(*map(np.concatenate, self._chances)) if ranked else None,
            "rows": n,
        }

    def costs(self, costs: np.ndarray, answer: int | None = None) -> dict[str, float]:
        """The rows' mean cost, and what it would be if they all got one `answer`.

        By default that is the cheapest. A class that the model does not know costs 1.
        """
        sizes = self.matrix.sum(1)
        each = np.r_[costs, np.ones(len(sizes) - len(costs))] / sizes.sum()
        saved = (sizes * each)[: len(costs)]
        saved = saved.max() if answer is None else saved[answer]
        return {
            "mean_cost": float((sizes - self.matrix.diagonal()) @ each),
            "one_answer_cost": float(sizes @ each - saved),
        }


def _auc(first: np.ndarray, second: np.ndarray) -> float:
    """The share of pairs in which the second class's row is higher; a tie is half."""
    first = np.sort(first)
    below, up_to = (np.searchsorted(first, second, side) for side in ("left", "right"))
    return float(np.mean(below + up_to) / (2 * len(first)))


def quantity_scores(
    y: np.ndarray, found: np.ndarray, mean: float | None = None
) -> dict[str, float | None]:
    """R², and the mean absolute and squared errors. Every row counts once.

    Args:
      y: The true labels, (rows,).
      found: The predictions, (rows,).
      mean: The one answer to compare with; by default the mean of these labels.

    Returns:
      The scores by name. As in scikit-learn, R² goes by these rows' own mean. It is
      None if their labels are all the same.
    """
    unit = float(np.abs(y - y[0]).max())  # Squares in this unit stay within range.
    own_mean = y[0] + np.mean(y - y[0])
    scores: dict[str, float | None] = {"r2": None}
    if unit:
        squares = (np.sum(((y - a) / unit) ** 2) for a in (found, own_mean))
        scores["r2"] = float(1 - np.divide(*squares))
    for name, answers in (("", found), ("mean_", own_mean if mean is None else mean)):
        with np.errstate(over="ignore"):
            scores[f"{name}mae"] = float(np.abs(y - answers).mean())
            scores[f"{name}mse"] = float(np.square(y - answers).mean())
    return scores | {"rows": len(y)}


def label_numbers(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Finds labels among a model's classes by their text, since a file may give either.

    Args:
      labels: As they were read, (rows,).
      classes: The model's labels.

    Returns:
      Class numbers, (rows,). A missing label gets -1, and any that the model does not
      know gets `len(classes)`.
    """
    given, numbers = ~unlabelled(labels), np.full(len(labels), -1)
    distinct, place = np.unique(labels[given], return_inverse=True)
    number = {str(c): i for i, c in enumerate(whole_if_all(classes).tolist())}
    texts = map(str, whole_if_all(distinct).tolist())
    numbers[given] = np.array([number.get(t, len(classes)) for t in texts], int)[place]
    return numbers
