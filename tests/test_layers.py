"""A room imports only lower rooms, and no module leads back to itself."""

import ast
import configparser
import graphlib
import importlib
import re
import sys
from pathlib import Path

import pytest

from jaxmargin.experiments import launcher
from jaxmargin.learners import LEARNERS

ROOT = Path(__file__).parent.parent
METHODS = "margins", "reweighting", "gha", "invariances", "qp", "tangent", "trees"
METHODS += "prototypes", "regression", "visual_search"
# Each line's rooms import only themselves and those of earlier lines. The ground is
# `_base` and every other file at the top of the package; "" is its `__init__`.
ROOMS = [
    ["ground"],
    ["methods"],
    ["certify"],
    ["data"],
    ["predictors"],
    ["fitting"],
    ["learners"],
    ["io"],
    ["sweep", "estimators"],
    ["plots"],
    [""],
    ["experiments"],
]
LEVELS = {name: level for level, names in enumerate(ROOMS) for name in names}
# Beside the mathematics lies some host code, whose public names belong there. Each of
# these files says so. In trees/, all is host code but the tree itself.
HOST = {
    "parallel",
    "invariances.checks",
    "tangent.calibration",
    "tangent.presets",
    "qp.pairwise",
    "qp.solvers",
    "regression.presets",
    *(
        f"prototypes.{n}"
        for n in ["calibration", "medians", "presets", "ramps", "summary"]
    ),
    *(f"visual_search.{n}" for n in ("displays", "exact", "items")),
}
# Asking whether a value is traced or where it lies, leaving JAX, and compiling by hand.
TRICKS = re.compile(
    r"is_traced|where_to_compute|device_put|callback|on_host|on_padded|\bTracer\b"
    r"|is_concrete|compile_time_eval|compiler_options|_base\.programs|\bprograms?\b"
    r"|isinstance\(.*\b(ndarray|Array)\b| is (not )?j?np\b"
)
FILES = {
    ".".join((*prefix, *path.relative_to(ROOT).with_suffix("").parts)).removesuffix(
        ".__init__"
    ): path
    for folder, prefix in (("jaxmargin", ()), ("experiments", ("jaxmargin",)))
    for path in sorted((ROOT / folder).rglob("*.py"))
}


def imported(module):
    """(module, name) for each import, also inside functions; a module has no name."""
    for node in ast.walk(ast.parse(FILES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, module
            for alias in node.names:
                inner = f"{node.module}.{alias.name}"
                yield (inner, None) if inner in FILES else (node.module, alias.name)


IMPORTS = {module: {source for source, _ in imported(module)} for module in FILES}


def room(module):
    name = [*module.split("."), ""][1]
    if name in METHODS:
        return "methods"
    is_file = (ROOT / "jaxmargin" / f"{name}.py").exists()
    return "ground" if is_file or name == "_base" else name


def level(module):
    return LEVELS[room(module)]


def test_a_room_imports_only_itself_and_lower_rooms():
    wrong = [
        (module, other)
        for module, others in IMPORTS.items()
        for other in others & FILES.keys()
        if room(other) != room(module) and level(other) >= level(module)
    ]
    assert len(FILES) > 100 and not wrong


def test_there_is_no_circle_of_imports():
    graphlib.TopologicalSorter(IMPORTS).prepare()  # It raises, naming the circle.
    assert "jaxmargin.tangent.distance" in IMPORTS["jaxmargin.tangent.models"]


def test_the_mathematics_needs_only_jax_and_its_kin():
    allowed = {"jax", "optax", "numpy", "chex", "jaxmargin", *sys.stdlib_module_names}
    for module, others in IMPORTS.items():
        if room(module) in ("ground", "methods"):
            own = (
                {"joblib", "threadpoolctl"} if module.endswith("_base.cores") else set()
            )
            assert {other.split(".")[0] for other in others} <= allowed | own, module


def tricks(source):
    """The `TRICKS` in some code, but not in its strings and comments."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant):
            node.value = ""
    return {match[0] for match in TRICKS.finditer(ast.unparse(tree))}


def is_core(module):
    name = module.removeprefix("jaxmargin.")
    grows_trees = name.startswith("trees") and name != "trees.tree"
    is_low = room(module) in ("ground", "methods") and not name.startswith("_base")
    return is_low and not grows_trees and name not in HOST


@pytest.mark.parametrize("module", [*filter(is_core, FILES)])
def test_the_core_is_plain_jax(module):
    source = FILES[module].read_text(encoding="utf-8")
    assert not tricks(source)
    assert "is host code" not in ast.get_docstring(ast.parse(source))


def test_host_code_beside_the_core_says_so():
    for name in HOST:
        assert "is host code" in importlib.import_module(f"jaxmargin.{name}").__doc__, (
            name
        )
    assert tricks(FILES["jaxmargin._base.arrays"].read_text(encoding="utf-8")) >= {
        "Tracer",
        "device_put",
        "isinstance(x, np.ndarray",
    }


def test_the_wheel_has_every_folder():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    folders = {module for module, path in FILES.items() if path.stem == "__init__"}
    assert set(setup["options"]["packages"].split()) == folders


def test_no_script_imports_another():
    scripts = {f"jaxmargin.experiments.{script}" for script in launcher.SCRIPTS}
    assert not {
        script: IMPORTS[script] & scripts
        for script in scripts
        if IMPORTS[script] & scripts
    }


@pytest.mark.parametrize("script", ["tvq", "tree", "gha", "train", "common.loop"])
def test_the_training_scripts_use_only_public_names(script):
    for source, name in imported(f"jaxmargin.experiments.{script}"):
        if source in FILES and room(source) != "experiments":
            module = importlib.import_module(source)
            assert name in (None, *module.__all__), (source, name)


def test_nothing_above_the_records_branches_on_a_learners_name():
    for module, path in FILES.items():
        if room(module) in ("fitting", "sweep", "estimators", "experiments"):
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                if isinstance(node, ast.Compare) and "learner" in ast.unparse(node):
                    values = {
                        n.value for n in ast.walk(node) if isinstance(n, ast.Constant)
                    }
                    assert not values & LEARNERS.keys(), (module, node.lineno)
