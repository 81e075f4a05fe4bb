"""One absl script for each job. `jaxmargin NAME` runs `NAME.py`."""
