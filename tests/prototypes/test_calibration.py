"""The steepness, which comes from rows that single members left out."""

import dataclasses

import numpy as np
import pytest
from sklearn.metrics import log_loss

from jaxmargin.estimators import PrototypeClassifier


@pytest.mark.parametrize(("apart", "surer"), [(0.0, False), (3.0, True)])
def test_it_lowers_the_log_loss_of_new_rows_and_changes_no_label(apart, surer, rng):
    y = np.arange(2500) % 2
    x = rng.normal(size=(2500, 6)) + apart * y[:, None]
    model = PrototypeClassifier(members=4, locality=1.0, epochs=60, smoothing=0.03)
    calibrated = model.fit(x[:500], y[:500]).classifier_
    raw = dataclasses.replace(calibrated.model, steepness=np.float32(1))
    raw = dataclasses.replace(calibrated, model=raw)
    assert (calibrated.model.steepness > 1) == surer
    before, after = (
        log_loss(y[500:], c.predict_proba(x[500:])) for c in (raw, calibrated)
    )
    assert after < 0.9 * before
    np.testing.assert_array_equal(raw.predict(x), calibrated.predict(x))
