"""`sweep.run`: from its arguments to its results."""

import dataclasses
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from jax.sharding import Mesh

from jaxmargin.errors import InputError, TrainingWarning, check_count
from jaxmargin.fitting.folds import Fold
from jaxmargin.fitting.record import Setting
from jaxmargin.io import provenance
from jaxmargin.io.checkpoints import Checkpoint
from jaxmargin.parallel import make_mesh
from jaxmargin.sweep.design import Data, Design
from jaxmargin.sweep.ledger import Ledger
from jaxmargin.sweep.metrics import Metric
from jaxmargin.sweep.results import Results
from jaxmargin.sweep.search import Search
from jaxmargin.sweep.workers import Workers


def run(
    learner: object,
    folds: Data | Mapping[str, Data],
    settings: Iterable[Setting] = ({},),
    *,
    seeds: Iterable[int] = (0,),
    metric: Metric | Sequence[Metric] | None = None,
    n_folds: int | None = None,
    fraction: float | None = None,
    outer_folds: int | None = None,
    halving: int | None = None,
    lanes: int | None = None,
    mesh: Mesh | None = None,
    checkpoint: Checkpoint | None = None,
    keep_states: bool = False,
    progress: Callable[[int, int], object] | None = None,
) -> Results:
    """Tries settings of one learner or of several, and ranks them on held-out rows.

    It trains and scores one *lane* for each setting, seed and fold. A lane is the model
    that `jaxmargin.fit` gives with that seed on the fold's training rows.

    Args:
      learner: A record; a name in `learners.LEARNERS`; a scikit-learn classifier; or
        "module:OBJECT" for either kind. To compare several, give a list, or a dict by
        name.
      folds: A `Dataset`, whose training rows are cut into folds; or the result of
        `fitting.split_for`, which also says how to scale and weight them; or folds from
        `io.make_folds`. Pairs of batches of your own are taken as they are. For several
        data sets, give a dict of any of these by name.
      settings: A dict of `fit`'s keywords for each that is to be tried, as from `grid`
        or `sample`. Each learner takes those that it has. A "learner" or a "data" keeps
        a setting to the one of that name, and "train_rows" trains on only so many rows.
      seeds: Whole numbers from 0. The first also draws the folds.
      metric: What ranks: "error", "balanced_error", "log_loss", "brier", "auc" or
        "certified"; or a function `(predictor, x, y)` of the held-out rows, for which
        lower is better. Any others in a list are measured too. By default it is the
        first of the learner's own scores, or else the error.
      n_folds: How many folds a data set is cut into; by default 3.
      fraction: Makes each fold hold out this share of the rows, drawn afresh. There is
        then one fold by default.
      outer_folds: Also estimates how well the whole search does, by repeating it within
        each of so many folds. `Results.nested` has that.
      halving: A factor such as 3, for successive halving: all settings train briefly,
        and in each round the best third goes on to three times as many epochs.
      lanes: The most lanes in a chunk; by default 8 or 16 on a CPU, and 64 elsewhere.
      mesh: From `parallel.make_mesh`; by default every device.
      checkpoint: A `jaxmargin.io.Checkpoint`, to save to and to resume from.
      keep_states: Whether to return every lane's state, which takes memory.
      progress: Is told how many lanes have been scored, and of how many.

    Returns:
      Every lane's scores, and the ranking. A lane that diverges raises nothing, and is
      marked there.

    Raises:
      InputError: The data or a setting cannot be used. Nothing has been trained then.

    >>> from jaxmargin import io, sweep
    >>> settings = sweep.grid(learning_rate=[1e6, 0.03], epochs=5)
    >>> results = run("lvq", io.load_data("iris"), settings)
    >>> results.best["learning_rate"], results.diverged[:, 0].tolist()
    (0.03, [[True, True, True], [False, False, False]])
    """
    if isinstance(settings, Mapping):
        raise InputError("settings is a list of dicts, as from sweep.grid(**values)")
    settings = [dict(setting) for setting in settings]
    design = Design.of(
        learner, folds, settings, seeds, metric, n_folds, fraction, outer_folds
    )
    records = [*dict.fromkeys(entry.learner for entry in design.entries)]
    if lanes is not None:
        check_count("lanes", lanes)
    if halving is not None:
        check_count("halving", halving, 2)
        if not any(record.step for record in records):
            raise InputError("halving needs a learner that trains in steps")
    mesh = make_mesh() if mesh is None else mesh
    ledger = Ledger(design.metrics.higher_is_better, keep_states)
    about = provenance.environment(mesh) | {"data": _about_data(design)}

    workers = Workers(design, mesh, keep_states)
    scheduler, said = workers.rehearse(lanes)
    for message in said:
        warnings.warn(message, TrainingWarning, stacklevel=2)
    if checkpoint is not None:
        ledger.restore(
            checkpoint,
            learner=records[0] if len(records) == 1 else records,
            settings=settings,
            seeds=design.seeds,
            halving=halving,
            keep_states=keep_states,
            scored={"by": design.metrics, "on": about["data"]},
            folds=[[fold.identity for fold in own] for own in design.folds.values()],
        )
    search = Search(
        design=design,
        halving=halving or 1,
        scheduler=scheduler,
        workers=workers,
        ledger=ledger,
        n_processes=len({device.process_index for device in mesh.devices.flat}),
        checkpoint=checkpoint,
        progress=progress,
    )
    with workers.working():
        results = search.over(range(design.n_folds))
        states = search.states() if keep_states else {}
        nested = search.nested() if design.outer else None
    if progress is not None:
        progress(*[len(ledger.outcomes)] * 2)
    return dataclasses.replace(results, states=states, nested=nested, provenance=about)


def _about_data(design: Design) -> list[dict[str, Any]]:
    """Each data set's digest, and the positions of its held-out rows."""

    def held(folds: Sequence[Fold]) -> list[np.ndarray]:
        return [np.flatnonzero(fold.held) for fold in folds]

    found = []
    for name, given in design.folds.items():
        if folds := [fold for fold in given if isinstance(fold, Fold)]:
            found.append(
                {
                    "name": name,
                    "digest": provenance.digest(folds[0].dataset),
                    "folds": held(folds[: design.n_folds]),
                    "outer_folds": held([folds[i] for i in design.outer]),
                }
            )
    return found
