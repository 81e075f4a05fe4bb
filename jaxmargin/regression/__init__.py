"""Prototypes that predict a quantity: each has a value, and a slope about it.

They share their encoding, their metric and their ensemble with `jaxmargin.prototypes`,
and so its `Config` and `Hyper`. The labels should have a spread of about 1.

>>> import jax, jaxmargin, numpy as np
>>> from jaxmargin import regression
>>> x = np.random.default_rng(0).normal(size=(300, 2)).astype("float32")
>>> rows = jaxmargin.make_batch(x, np.sin(2 * x[:, 0]) + x[:, 1])
>>> config, hyper = regression.configure(rows, epochs=100)
>>> model = regression.fit(jax.random.key(0), rows, config, hyper).model
>>> bool(np.abs(model.predict(x) - rows.y).mean() < 0.1)
True
"""

from jaxmargin.regression.learner import State, fit, init, step
from jaxmargin.regression.model import Regression
from jaxmargin.regression.presets import calibrate, configure

__all__ = ["Regression", "State", "calibrate", "configure", "fit", "init", "step"]
