import ast
import subprocess
import sys
from pathlib import Path

import jaxmargin

EDGE = ("io", "estimators", "plots", "experiments")


def test_import_loads_no_edge_library_and_changes_no_setting():
    code = (
        "import sys, jax; before = dict(jax.config.values); import jaxmargin; "
        "print([k for k, v in before.items() if jax.config.values[k] != v], "
        "{'pandas', 'sklearn', 'matplotlib'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.strip() == "[] set()"


def test_core_imports_only_its_own_layer():
    root = Path(jaxmargin.__file__).parent
    allowed = {"jax", "optax", "numpy", "chex", "jaxmargin", *sys.stdlib_module_names}
    core = [p for p in root.rglob("*.py") if p.relative_to(root).parts[0] not in EDGE]
    core.remove(root / "__init__.py")
    assert len(core) > 10
    for path in core:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for alias in node.names:
                    top, second, *_ = f"{prefix}{alias.name}.".split(".")
                    assert top in allowed, path
                    assert top != "jaxmargin" or second not in EDGE, path
