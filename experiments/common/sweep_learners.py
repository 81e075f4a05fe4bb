"""The sweep script's learners: in the terms of their flags, and refitted at the end."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxmargin import gha, qp, sweep
from jaxmargin._arrays import precision_of
from jaxmargin.errors import DivergedError, check_choice
from jaxmargin.experiments import gha as gha_script
from jaxmargin.experiments import tree as tree_script
from jaxmargin.experiments import tvq as tvq_script
from jaxmargin.experiments.common.cli import log
from jaxmargin.experiments.common.sweep_axes import AXES
from jaxmargin.experiments.common.sweep_data import Study
from jaxmargin.experiments.reports import scores as report
from jaxmargin.fitting.record import DIVERGED
from jaxmargin.fitting.streaming import open_stream
from jaxmargin.learners.tvq_recipe import fit_tvq
from jaxmargin.training import Batch, run

_SCRIPTS: dict[str, Any] = {"tvq": tvq_script, "gha": gha_script, "tree": tree_script}


def learner(name: str) -> sweep.Learner:
    """The library's learner, taking its settings as flags give them."""
    own = sweep.LEARNERS[name]

    def configure(train: Batch, **flags: Any) -> tuple[Any, Any]:
        return own.configure(train, **_translate(name, flags))

    return dataclasses.replace(own, configure=configure)


def _translate(name: str, flags: dict[str, Any]) -> dict[str, Any]:
    if name in ("tvq", "gha"):
        # TVQ's other presets preprocess and choose sizes, which a lane does not.
        check_choice("preset", flags.get("preset", "default"), gha_script.PRESETS)
    if name == "gha":
        flags = dict(flags)
        flags["rule"] = gha_script.PRESETS[flags.pop("preset", "default")]
    return tvq_script.translate(flags) if name == "tvq" else flags


def refit(
    options: Any, study: Study, best: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """Trains on all the training rows. Returns the model to save, and its scores."""
    name, data = options.learner, study.data
    setting = _translate(name, best)
    if data is None:
        return _refit_gha(options, study, setting)
    if name == "tvq":
        classifier = fit_tvq(data, seed=options.seed, log=log, **setting).classifier
    elif name == "qp":
        planes = qp.one_against_one(data.train, setting["C"], data.classes.tolist())
        classifier = data.classifier(planes)
    else:
        own: Any = sweep.LEARNERS[name]
        config, hyper = own.configure(data.train, **setting)
        key = jax.random.key(options.seed)
        model = state = (own.init or own.fit)(key, data.train, config, hyper)
        if own.step is not None:
            state, _ = run(own.step, state, data.train, config, hyper, config.epochs)
            model = state.model
            if own.score(state, data.train, config, hyper)[DIVERGED]:
                raise DivergedError(
                    "the best setting diverged on all the rows; lower the learning rate"
                )
        classifier = data.classifier(model)
    return classifier, report.score(data, classifier.model.predict)


def _refit_gha(
    options: Any, study: Study, setting: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    rows, schema = study.dataset.train, study.dataset.schema
    standardize = options.scaling == "per_feature"
    stream = open_stream(rows, schema, standardize=standardize, impute=True)
    config, hyper = gha.configure(rows.x.shape, **setting)
    with precision_of(stream.dtype):
        model = stream.fit(jax.random.key(options.seed), config, hyper).model
    projector = stream.projector(model)
    return projector, {"captured_variance": float(np.sum(projector.shares))}


def repeat(options: Any, best: dict[str, Any]) -> tuple[str, Any]:
    """A script, and its options, that train the best model again.

    That is the learner's own script, if it has one that can split the rows alike.
    """
    if options.learner not in _SCRIPTS or options.group is not None:
        axes = dict.fromkeys(AXES, ()) | {name: (v,) for name, v in best.items()}
        alone = {"samples": None, "halving": None, "seeds": 1}
        return "sweep", dataclasses.replace(options, **axes, **alone)
    kind = _SCRIPTS[options.learner].Options
    names = {field.name for field in dataclasses.fields(kind)}
    shared = names & vars(options).keys() - {*AXES, "validation_fraction"}
    flags = {name: getattr(options, name) for name in shared} | best
    if options.learner == "gha":
        flags["standardize"] = options.scaling == "per_feature"
    return options.learner, kind(**flags)
