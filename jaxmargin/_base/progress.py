"""How host code that has no epochs says how far it has come.

These are debug records of one logger, so they cost little unless a script listens.
"""

import logging

LOGGER = logging.getLogger("jaxmargin.progress")


def stage(name: str) -> None:
    """Names the part of the work that begins now."""
    LOGGER.debug(name)


def count(task: str, done: int, total: int) -> None:
    """Says how much of a task within that stage is done."""
    LOGGER.debug("%s: %d of %d", task, done, total)
