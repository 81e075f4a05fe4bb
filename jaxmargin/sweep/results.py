"""What a sweep found, and the order of merit."""

import dataclasses
from typing import Any

import numpy as np

from jaxmargin.errors import DivergedError

Lane = tuple[int, int, int]  # The places of its setting, its seed and its fold.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Results:
    """The scores of every lane. Arrays have the shape (settings, seeds, folds).

    Attributes:
      settings: As they were given.
      seeds: The same.
      train: Each score on the training rows, by name; NaN for a lane that diverged.
      validation: The same, on the held-out rows.
      epochs: How long each lane had trained when it was last scored.
      diverged: Which lanes diverged.
      stopped: Which settings halving stopped early, (settings,).
      ranking: The settings' places, the best first. Those that were stopped follow
        those that ran on, and those with a lane that diverged come last.
      states: With `keep_states`, each lane's last state by (setting, seed, fold).
    """

    settings: list[dict[str, Any]]
    seeds: list[int]
    train: dict[str, np.ndarray]
    validation: dict[str, np.ndarray]
    epochs: np.ndarray
    diverged: np.ndarray
    stopped: np.ndarray
    ranking: np.ndarray
    states: dict[Lane, Any]

    @property
    def best(self) -> dict[str, Any]:
        """The setting with the lowest mean score on the held-out rows.

        Raises:
          DivergedError: No setting trained soundly to the end.
        """
        first = self.ranking[0]
        if self.diverged[first].any() or self.stopped[first]:
            raise DivergedError(
                "every setting that ran to the end diverged; try lower learning rates"
            )
        return self.settings[first]

    def table(self) -> list[dict[str, Any]]:
        """The results in a form that `pandas.DataFrame` takes.

        Returns:
          A dict for each lane, the best setting first.
        """
        records = []
        for rank, setting in enumerate(self.ranking.tolist(), 1):
            for seed, fold in np.ndindex(self.epochs.shape[1:]):
                lane = setting, seed, fold
                status = "stopped" if self.stopped[setting] else "ok"
                records.append(
                    {"rank": rank, "setting": setting, **self.settings[setting]}
                    | {"seed": self.seeds[seed], "fold": fold}
                    | {"status": "diverged" if self.diverged[lane] else status}
                    | {"epochs_trained": int(self.epochs[lane])}
                    | {
                        f"{part}_{name}": float(values[lane])
                        for part in ("validation", "train")
                        for name, values in getattr(self, part).items()
                    }
                )
        return records


def rank(validation: np.ndarray, diverged: np.ndarray, rungs: np.ndarray) -> np.ndarray:
    """Orders settings, from scores (settings, seeds, folds, names) and rungs passed."""
    # Equal error counts must tie, although their sums were rounded differently.
    mantissa, exponent = np.frexp(validation.mean((1, 2)))
    means = np.ldexp(mantissa.round(5), exponent)
    return np.lexsort([*means.T[::-1], -rungs, diverged.any((1, 2))])
