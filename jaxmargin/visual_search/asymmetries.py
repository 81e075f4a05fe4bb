"""A test of the model on searches that it was not built for.

In a search asymmetry, swapping the target with the distractors changes people's slope.
The slopes, grids, set sizes and proportions are those that Gupta, Zhang, Wu, Wolfe and
Kreiman collected and redrew ("Visual Search Asymmetry: Deep Nets and Humans Share
Similar Inherent Biases", NeurIPS 2021). The items keep the model's own length and
width. The stimuli and the measures were fixed before any result was seen: do not tune
them.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxmargin.visual_search import displays
from jaxmargin.visual_search.design import CONDITIONS, Design
from jaxmargin.visual_search.displays import Condition, make_condition
from jaxmargin.visual_search.items import SHAPES, Item, Stimulus, make_items
from jaxmargin.visual_search.study import Progress, encode_seeds, measure_seeds
from jaxmargin.visual_search.trials import EACH, run_trial


@dataclasses.dataclass(frozen=True, kw_only=True)
class Asymmetry:
    """Two searches. In each pair of values, the one that people find easier is first.

    Attributes:
      names: What the searches are called.
      conditions: Their items.
      slopes: People's slopes, in ms an item.
      grid: The rows and columns of cells.
      set_sizes: How many items a display may have.
    """

    names: tuple[str, str]
    conditions: tuple[Condition, Condition]
    slopes: tuple[float, float]
    grid: tuple[int, int]
    set_sizes: tuple[int, ...]

    def design(self, **settings: Any) -> Design:
        """The pair as the serial pool, after the paper's parallel tasks on its grid."""
        parallel = {name: CONDITIONS[name] for name in Design().members("parallel")}
        return Design(
            conditions=parallel | dict(zip(self.names, self.conditions, strict=True)),
            serial=self.names,
            set_sizes=self.set_sizes,
            stimulus=Stimulus(grid=self.grid),
            **settings,
        )


def _both_ways(a: Sequence[Item], b: Sequence[Item]) -> tuple[Condition, Condition]:
    return make_condition(a, b), make_condition(b, a)


def _among_the_rest(target: int) -> Condition:
    return make_condition(target, [a for a in range(-80, 81, 20) if a != target])


def _mirrored_noncross(x: Any, y: Any, stimulus: Stimulus) -> Any:
    """A half turn leaves a non-cross as it was, so mirroring gives its other forms."""
    return SHAPES["noncross"](-x, y, stimulus)


_EIGHTHS, _QUARTERS = (0, 45, 90, 135), (0, 90, 180, 270)

ASYMMETRIES = {
    "curves": Asymmetry(
        names=("curve among lines", "line among curves"),
        conditions=_both_ways(
            make_items("curve", _EIGHTHS), make_items("bar", _EIGHTHS)
        ),
        slopes=(0.8, 7.7),
        grid=(6, 6),
        set_sizes=(8, 16, 32),
    ),
    "letters": Asymmetry(
        names=("T among Ls", "L among Ts"),
        conditions=_both_ways(make_items("T", _QUARTERS), make_items("L", _QUARTERS)),
        slopes=(14, 33),
        grid=(3, 3),
        set_sizes=(3, 6, 9),
    ),
    "crosses": Asymmetry(
        names=("non-cross among crosses", "cross among non-crosses"),
        conditions=_both_ways(
            make_items("noncross", (0, 90)) + make_items(_mirrored_noncross, (0, 90)),
            make_items("cross", _QUARTERS),
        ),
        slopes=(45, 96),
        grid=(3, 3),
        set_sizes=(3, 6, 9),
    ),
    "tilt": Asymmetry(
        names=("vertical among mixed", "20° among mixed"),
        conditions=(_among_the_rest(0), _among_the_rest(20)),
        slopes=(17, 62),
        grid=(4, 4),
        set_sizes=(4, 8, 12),
    ),
}

# The pools of `Asymmetry.design`, by what their axes have seen.
AXES = {"bars": "parallel", "pair": "serial"}

# Which way each measure moves as a search gets harder. The first three are the model's,
# on each set of axes. The rest need only the items' pixels; the last three of them are
# baselines.
HARDER = {
    "error": 1,
    "log_q": 1,
    "d_prime": -1,
    "affine_margin": -1,
    "distractor_count": 1,
    "pixel_distance": -1,
    "ink_ratio": -1,
}

# A measure of pixels has no sampling error, so it differs if it does so by this share.
LEAST_DIFFERENCE = 0.01


def measure_pair(
    key: Array, design: Design, progress: Progress
) -> dict[tuple[str, str | None], np.ndarray]:
    """Measures both searches of an `Asymmetry.design`.

    Returns:
      By measure and axes, values as (seeds, 2). A measure of pixels has None for its
      axes, and one row. "error" is that of a network for each search, in % of fresh
      displays, and "log_q" is log₁₀ Q on the search's best axis.
    """
    seed_key, trial_key = jax.random.split(key)
    encodings = encode_seeds(seed_key, design, progress, AXES.values())
    pair = design.mask("serial")
    found: dict[tuple[str, str | None], np.ndarray] = {}
    for axes, pool in AXES.items():
        trial = run_trial(trial_key, encodings, design, pool, EACH, "network")
        measures = measure_seeds(encodings, design, pool)
        found["error", axes] = 100 * (1 - trial.test[:, pair].astype(float))
        found["log_q", axes] = np.log10(measures["q_best_axis"][:, pair])
        found["d_prime", axes] = measures["d_prime"][:, pair]
    for name in ("affine_margin", "distractor_count"):
        found[name, None] = measures[name][:1, pair]
    conditions = (design.conditions[name] for name in design.members("serial"))
    distances, ratios = np.transpose([_pixels(c, design.stimulus) for c in conditions])
    found["pixel_distance", None] = distances[None]
    found["ink_ratio", None] = ratios[None]
    return found


def _pixels(condition: Condition, stimulus: Stimulus) -> tuple[float, float]:
    """The mean distance from a target to a distractor, and the ratio of their ink."""
    targets, distractors = displays.by_role(condition, stimulus)
    distance = np.linalg.norm(targets[:, None] - distractors, axis=2).mean()
    return float(distance), float(targets.mean() / distractors.mean())
