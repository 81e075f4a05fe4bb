"""The state of a TVQ run, which training changes and the scores read."""

import optax
from jax import Array

from jaxmargin import reweighting
from jaxmargin._base.containers import container, static
from jaxmargin.tangent.models import TangentModel


@container
class State:
    """All that training needs to go on.

    Attributes:
      model: The tangent models.
      opt_state: The optimiser's state.
      replicas: The re-weighting's counts.
      theta: The θ of the last step.
      radius: The root mean squared distance of the rows from their mean.
      key: The source of the shuffles and the warps.
      step: How many steps have been taken.
      margin: The kind of margin that θ applies to.
    """

    model: TangentModel
    opt_state: optax.OptState
    replicas: reweighting.Replicas
    theta: Array
    radius: Array
    key: Array
    step: Array
    margin: str = static("relative")
