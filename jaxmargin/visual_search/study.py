"""Every experiment of Cohen and Ruppin (NIPS 1997), and some measures beyond them."""

import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxmargin._base.cores import spread
from jaxmargin._base.printing import brief
from jaxmargin.gha import Components
from jaxmargin.visual_search import displays, exact, measures
from jaxmargin.visual_search.design import Design
from jaxmargin.visual_search.encoding import Encoding, encode
from jaxmargin.visual_search.model import SearchModel
from jaxmargin.visual_search.trials import Trial, plan, run_trial

PAPER_AXIS = 5
PAPER_SUBSPACE = slice(4, 7)  # The axes of its figure of projections.
POOLED = "pooled"

# The measures of difficulty, and which way each moves as a search gets harder.
HARDER = {
    "q_axis_5": 1,
    "q_common_axis": 1,
    "q_best_axis": 1,
    "d_prime": -1,
    "d_prime_axes_5_to_7": -1,
    "affine_margin": -1,
    "distractor_count": 1,
}

Progress = Callable[[Iterable[Any], str, int], Iterable[Any]]
Spectra = dict[str, dict[int | str, np.ndarray]]


@brief
@dataclasses.dataclass(frozen=True, kw_only=True)
class Findings:
    """What a study measured. Conditions are in the design's order.

    Attributes:
      trials: By their axes, training set and kind of detector.
      measures: Each is (seeds, conditions), on the reference pool's axes: "q", "within"
        and "between" with the suffixes "_axis_5", "_common_axis" and "_best_axis";
        "common_axis" and "best_axis", counted from 1; "d_prime", also with the suffix
        "_axes_5_to_7"; "affine_margin"; and "distractor_count". The best axis is a
        condition's own, and the common axis has the least geometric mean of Q. Both
        are chosen on training displays.
      correlations: For each measure of difficulty, Spearman's ρ between its median
        over seeds and the human slopes. It is NaN with fewer than three slopes.
      separations: For each, in how many seeds it rates every serial condition harder
        than every parallel one. It is None unless there are both kinds.
      spectra: The non-zero eigenvalues, by condition, then by set size or "pooled".
        They are the first seed's.
      angles: The orientations of `maps`.
      maps: d′ and the affine margin as (targets, distractors), for distractors "at" an
        angle and "around" vertical at ± that angle. They use the first seed's axes.
      encodings: Each seed's axes and projections.
      model: The first seed's reference axes, with the network trained on that pool.
      spectra_by_seed: `spectra` for every seed.
    """

    trials: dict[tuple[str, str, str], Trial]
    measures: dict[str, np.ndarray]
    correlations: dict[str, float]
    separations: dict[str, int | None]
    spectra: Spectra
    angles: np.ndarray
    maps: dict[str, dict[str, np.ndarray]]
    encodings: list[Encoding]
    model: SearchModel
    spectra_by_seed: Sequence[Spectra] = ()


def run_study(
    key: Array, design: Design, progress: Progress = lambda items, *_: items
) -> Findings:
    """Runs the whole study: it draws displays, trains the models, and measures them.

    Args:
      key: A random key, from which every display and model follows.
      design: The tasks and the training settings. `Design()` gives the defaults.
      progress: Called as `progress(items, name, count)` on each long loop, and must
        return the same items. Use it to show a progress bar.

    Returns:
      The accuracies, measures of difficulty, spectra and maps, and one trained model.

    Raises:
      DivergedError: GHA or a detector diverged.
    """
    seed_key, trial_key, spectrum_key, map_key = jax.random.split(key, 4)
    encodings = encode_seeds(seed_key, design, progress)
    names = plan(design)
    trials = _in_threads(
        lambda name: run_trial(trial_key, encodings, design, *name),
        names,
        progress,
        "detectors",
    )
    by_name = dict(zip(names, trials, strict=True))
    found = measure_seeds(encodings, design, design.reference)
    angles = np.arange(-90, 91, design.map_step)
    axes = encodings[0].axes
    shared = by_name[design.reference, design.reference, "network"].detectors
    later = (jax.random.fold_in(spectrum_key, seed) for seed in range(1, design.seeds))
    spectra = [_spectra(key, design) for key in (spectrum_key, *later)]
    return Findings(
        trials=by_name,
        measures=found,
        correlations={n: correlation(np.median(found[n], 0), design) for n in HARDER},
        separations={name: _separations(name, found, design) for name in HARDER},
        spectra=spectra[0],
        spectra_by_seed=spectra,
        angles=angles,
        maps=_maps(map_key, angles, axes, design),
        encodings=encodings,
        model=SearchModel(axes=axes, detector=jax.tree.map(lambda a: a[0], shared)),
    )


def encode_seeds(
    key: Array, design: Design, progress: Progress, only: Collection[str] | None = None
) -> list[Encoding]:
    """`encode` for each of the design's seeds."""
    keys = [jax.random.fold_in(key, seed) for seed in range(design.seeds)]
    return _in_threads(lambda key: encode(key, design, only), keys, progress, "axes")


def measure_seeds(
    encodings: Sequence[Encoding], design: Design, pool: str
) -> dict[str, np.ndarray]:
    """`Findings.measures`, on the axes of any pool."""
    by_seed = (_measure(encoding, design, pool) for encoding in encodings)
    return jax.tree.map(lambda *seeds: np.stack(seeds), *by_seed)


def _in_threads(
    f: Callable[[Any], Any], items: Sequence[Any], progress: Progress, name: str
) -> list[Any]:
    """These jobs take steps too short for XLA to spread over cores, so threads do."""
    return list(progress(spread(f, items), name, len(items)))


def _measure(encoding: Encoding, design: Design, pool: str) -> dict[str, np.ndarray]:
    rows = []
    train, fresh = encoding.train[pool], encoding.fresh[pool]
    with np.errstate(divide="ignore", invalid="ignore"):
        common = np.argsort(np.log([measures.q_ratio(y) for y in train]).sum(0))[0]
    for i, condition in enumerate(design.conditions.values()):
        y = fresh[i, ..., : design.q_displays, :]
        q, (within, between) = measures.q_ratio(y), np.array(measures.deviations(y))
        best = measures.rank_axes(train[i])[0]
        row: dict[str, Any] = {"best_axis": best + 1, "common_axis": common + 1}
        chosen = {"axis_5": PAPER_AXIS - 1, "common_axis": common, "best_axis": best}
        for name, values in (("q", q), ("within", within), ("between", between)):
            for suffix, axis in chosen.items():
                row[f"{name}_{suffix}"] = values[axis] if axis < len(q) else np.nan
        test, axes = fresh[i, ..., : design.test_displays, :], encoding.pools[pool]
        row["d_prime"] = measures.d_prime(test, axes, design.d_prime_noise)
        shown = dataclasses.replace(axes, vectors=axes.vectors[PAPER_SUBSPACE])
        row["d_prime_axes_5_to_7"] = (
            measures.d_prime(test[..., PAPER_SUBSPACE], shown, design.d_prime_noise)
            if design.n_components >= PAPER_SUBSPACE.stop
            else np.nan
        )
        row["affine_margin"] = measures.affine_margin(condition, design.stimulus)
        row["distractor_count"] = measures.distractor_count(condition, design.stimulus)
        rows.append(row)
    return jax.tree.map(lambda *each: np.array(each, float), *rows)


def slopes_of(design: Design) -> np.ndarray:
    """People's slope in each condition, or NaN where it is not known."""
    return np.array([design.slopes.get(name, np.nan) for name in design.conditions])


def correlation(values: np.ndarray, design: Design) -> float:
    """Rank-correlates a value for each condition with people's slopes.

    The result is NaN if fewer than three slopes are known.
    """
    slopes = slopes_of(design)
    if (known := ~np.isnan(slopes)).sum() < 3:
        return np.nan
    # Rounding lets conditions that differ only by rounding error tie.
    return measures.rank_correlation(values[known].round(5), slopes[known])


def _separations(name: str, found: dict[str, np.ndarray], design: Design) -> int | None:
    difficulty = HARDER[name] * found[name]
    easy, hard = (difficulty[:, design.mask(pool)] for pool in ("parallel", "serial"))
    return int(sum(easy.max(1) < hard.min(1))) if easy.size and hard.size else None


def _spectra(key: Array, design: Design) -> Spectra:
    spectra: Spectra = {}
    sizes, n = np.array(design.set_sizes), design.spectrum_displays
    n_cells = design.stimulus.n_cells
    for name, condition in design.conditions.items():
        ink = displays.tiles(condition, design.stimulus)
        cells = np.asarray(displays.arrange_groups(key, condition, n_cells, sizes, n))
        groups = zip([*sizes.tolist(), POOLED], [*cells, cells], strict=True)
        spectra[name] = {size: exact.spectrum(group, ink) for size, group in groups}
    return spectra


def _maps(
    key: Array, angles: np.ndarray, axes: Components, design: Design
) -> dict[str, dict[str, np.ndarray]]:
    signs = {"at": 1, "around": -1}
    grid = itertools.product(signs.values(), angles, angles)
    conditions = [displays.make_condition(t, [d, sign * d]) for sign, t, d in grid]
    found = measures.difficulty(
        key,
        displays.stack(conditions),
        axes,
        design.stimulus,
        np.array(design.set_sizes),
        design.test_displays,
        design.d_prime_noise,
    )
    shape = len(signs), len(angles), len(angles)
    return {
        name: dict(zip(signs, np.asarray(values).reshape(shape), strict=True))
        for name, values in zip(("d_prime", "affine_margin"), found, strict=True)
    }
