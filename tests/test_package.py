import subprocess
import sys


def test_import_loads_no_edge_library_and_changes_no_setting():
    code = (
        "import sys, jax; before = dict(jax.config.values); import jaxmargin; "
        "print([k for k, v in before.items() if jax.config.values[k] != v], "
        "{'pandas', 'polars', 'pyarrow', 'narwhals', 'sklearn', 'matplotlib'} "
        "& set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.strip() == "[] set()"
