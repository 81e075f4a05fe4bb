"""Prototypes behind a learned piecewise-linear metric, for tables.

It joins limited-rank matrix LVQ, robust soft LVQ and a piecewise-linear encoding.

>>> import jax, jaxmargin
>>> from jaxmargin import prototypes
>>> rows = jaxmargin.io.prepare(jaxmargin.io.load_data("iris")).train
>>> config, hyper = prototypes.configure(rows)
>>> state = prototypes.init(jax.random.key(0), rows, config, hyper)
>>> state, _ = jaxmargin.run(prototypes.step, state, rows, config, hyper, config.epochs)
>>> bool((state.model.predict(rows.x) == rows.y).mean() > 0.95)
True
"""

from jaxmargin.prototypes.calibration import calibrate
from jaxmargin.prototypes.encoding import Encoding
from jaxmargin.prototypes.learner import Config, Hyper, Info, State, fit, init, step
from jaxmargin.prototypes.model import Members, Model, Summary
from jaxmargin.prototypes.presets import configure
from jaxmargin.prototypes.summary import summarise

__all__ = [
    "Config",
    "Encoding",
    "Hyper",
    "Info",
    "Members",
    "Model",
    "State",
    "Summary",
    "calibrate",
    "configure",
    "fit",
    "init",
    "step",
    "summarise",
]
