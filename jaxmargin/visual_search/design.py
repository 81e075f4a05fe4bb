"""What a study shows the model, and how it trains it. The defaults are frozen."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from jaxmargin._base.printing import brief
from jaxmargin.errors import InputError, check_choice, check_count, check_number
from jaxmargin.visual_search import displays, exact
from jaxmargin.visual_search.displays import Condition, make_condition
from jaxmargin.visual_search.items import Stimulus

CONDITIONS = {
    "A": make_condition(20, [0]),
    "B": make_condition(0, [20]),
    "G": make_condition(0, [-40, 40]),
    "E": make_condition(0, [-20, 20]),
    "C": make_condition(0, [-80, -60, -40, -20, 20, 40, 60, 80]),
}
"""The paper's five search tasks, by the letters that it gives them."""

SLOPES = {"A": 1.2, "B": 1.8, "G": 4.8, "E": 17.5, "C": 19.7}
"""How many milliseconds each further item adds to people's search, in each task.

The figures are from Wolfe et al. (1992), as Cohen and Ruppin quote them.
"""

_GROUPS = {"parallel": "ABG", "serial": "EC", "control": "ABE"}
_MOST_PIXELS = 2**32


@brief
@dataclasses.dataclass(frozen=True, kw_only=True)
class Design:
    """The settings of `run_study`: which displays to show, and how to train on them.

    Each `_displays` setting counts the displays in one group. A group is one condition
    at one set size, either with a target or without. Making a design with a setting out
    of range raises `InputError`.

    Attributes:
      conditions: The search tasks, by name.
      slopes: People's search slopes in ms an item, for the tasks that have one.
      parallel: The tasks that people are taken to search in parallel. None means
        whichever of A, B and G are among the conditions.
      serial: The tasks that they search serially. None means E and C, likewise.
      control: The tasks that the control's shared detector trains on. None means A, B
        and E, likewise.
      set_sizes: How many items a display may have.
      stimulus: The grid, the items' size, and the noise.
      train_displays: Displays for training the axes and the detectors.
      test_displays: Fresh displays, for accuracy and d′.
      q_displays: Fresh displays, for the measure Q; see `deviations`.
      spectrum_displays: Noise-free displays, for ranks and spectra.
      n_components: How many axes the detectors see.
      pca: The rule of `jaxmargin.gha` that finds them, or "exact".
      gha_steps: How many batches of 32 displays each GHA trains on, at least.
      n_hidden: The network's hidden units.
      epochs: How long the detectors train.
      learning_rate: Their rate, for Adam.
      d_prime_noise: The standard deviation of the pixel noise that d′ adds.
      map_step: Degrees between the points of the difficulty map.
      seeds: How many times everything is drawn and trained.
    """

    conditions: Mapping[str, Condition] = dataclasses.field(
        default_factory=CONDITIONS.copy
    )
    slopes: Mapping[str, float] = dataclasses.field(default_factory=SLOPES.copy)
    parallel: Sequence[str] | None = None
    serial: Sequence[str] | None = None
    control: Sequence[str] | None = None
    set_sizes: Sequence[int] = (4, 8, 12)
    stimulus: Stimulus = dataclasses.field(default_factory=Stimulus)
    train_displays: int = 80
    test_displays: int = 200
    q_displays: int = 85
    spectrum_displays: int = 1000
    n_components: int = 8
    pca: str = "adaptive"
    gha_steps: int = 1000
    n_hidden: int = 12
    epochs: int = 2000
    learning_rate: float = 0.01
    d_prime_noise: float = 0.1
    map_step: int = 10
    seeds: int = 5

    def __post_init__(self) -> None:
        if not self.conditions or not len(self.set_sizes):
            raise InputError("a study needs at least one condition and one set size")
        for group in _GROUPS:
            for name in getattr(self, group) or ():
                check_choice(f"each of {group}", name, self.conditions)
        if both := set(self.members("parallel")) & set(self.members("serial")):
            raise InputError(f"{min(both)} is listed as both parallel and serial")
        displays.check(self.stimulus, self.set_sizes)
        for name, condition in self.conditions.items():
            if not isinstance(condition, Condition):
                raise InputError(f"the condition {name} must come from make_condition")
        if len(set(self.set_sizes)) < len(self.set_sizes):
            raise InputError("a set size is given twice")
        for use in ("train", "test", "q", "spectrum"):
            check_count(f"{use}_displays", getattr(self, f"{use}_displays"), 2)
        for name in ("n_components", "gha_steps", "n_hidden", "epochs", "seeds"):
            check_count(name, getattr(self, name))
        if self.n_components > (rows := 2 * len(self.set_sizes) * self.train_displays):
            raise InputError(
                f"n_components is {self.n_components}, but a condition has {rows} "
                "training displays"
            )
        # An axis is as large as a display, and there is one for each item in each cell.
        n_axes = self.stimulus.n_cells * len(exact.tile_basis(self.ink))
        images = max(len(self.conditions) * rows, n_axes)
        high, wide = self.stimulus.shape
        if images * high * wide > _MOST_PIXELS:
            raise InputError(
                f"the study would hold {images:,} images of {high:,} x {wide:,}, "
                f"over the limit of {_MOST_PIXELS:,} pixels; lower `grid`, `cell` or "
                "`train_displays`"
            )
        check_choice("pca", self.pca, ("adaptive", "sanger", "exact"))
        check_number("learning_rate", self.learning_rate)
        check_number("d_prime_noise", self.d_prime_noise, 1e-3)
        check_number("map_step", check_count("map_step", self.map_step), 1, 90)
        for name, slope in self.slopes.items():
            check_number(f"the slope of {name}", slope, -1000, 1000)

    def members(self, group: str) -> list[str]:
        """Lists the conditions that belong to a set of tasks.

        Args:
          group: "parallel", "serial", "control" or "all".

        Returns:
          Their names, in the order of `conditions`.
        """
        chosen = self.conditions if group == "all" else getattr(self, group)
        chosen = list(_GROUPS[group]) if chosen is None else chosen
        return [name for name in self.conditions if name in chosen]

    def mask(self, group: str) -> np.ndarray:
        """Marks the conditions that belong to a set of tasks.

        Args:
          group: "parallel", "serial", "control" or "all".

        Returns:
          Whether each condition belongs to it, (conditions,).
        """
        return np.isin(list(self.conditions), self.members(group))

    @property
    def reference(self) -> str:
        """The pool whose axes the variance analysis and the shared detector use."""
        return "parallel" if self.members("parallel") else "all"

    @property
    def ink(self) -> np.ndarray:
        """All that a cell can hold in any condition, (tiles, height, width)."""
        conditions = self.conditions.values()
        return np.concatenate([displays.tiles(c, self.stimulus) for c in conditions])

    @property
    def stacked(self) -> Condition:
        """The conditions along a leading axis, if all are of bars."""
        return displays.stack(list(self.conditions.values()))
