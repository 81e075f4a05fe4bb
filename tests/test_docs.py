"""The manual's examples run, and it lists every public name and stored field."""

import importlib
import re
import shlex
import shutil
from pathlib import Path

import jupyter_client
import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.datasets import load_digits, load_iris

from jaxmargin import io
from jaxmargin._base.containers import STORED, own_fields
from jaxmargin.experiments import launcher
from jaxmargin.io import named

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCKS = [
    pytest.param(commands, id=page.stem)
    for page in PAGES
    for block in re.findall(r"```sh\n(.*?)```", page.read_text(encoding="utf-8"), re.S)
    if (commands := re.findall(r"^jaxmargin (.*)", block, re.M))
]


@pytest.fixture
def examples(command, monkeypatch, mylab):
    """The files that the manual imagines, and small stand-ins for the downloads."""
    x, y = load_digits(return_X_y=True)
    x, y = x[y < 3][:180], y[y < 3][:180]
    digits = io.Dataset(
        train=io.Rows(x=x[:150], y=y[:150]),
        test=io.Rows(x=x[150:], y=y[150:]),
        schema=io.Schema(n_features=64, image_shape=(8, 8)),
    )
    for name in ("digits", "usps", "mnist", "nist3", "cancer"):
        monkeypatch.setitem(named.NAMED, name, lambda: digits)
    for name, array in {"x": x, "y": y, "frames": x}.items():
        np.save(name, array)
    for i, (row, label) in enumerate(zip(x[:60], y, strict=False)):
        Path(f"photos/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(15 * row.reshape(8, 8).astype(np.uint8)).save(
            f"photos/{label}/{i}.png"
        )
    lines = (
        f"{','.join(map(str, r[:16]))}:{c}" for r, c in zip(x[:24], y, strict=False)
    )
    Path("gestures.ts").write_text(
        "\n".join(["@classLabel true 0 1 2", "@data", *lines])
    )
    iris = load_iris()
    frame = pd.DataFrame(iris.data).add_prefix("size")
    frame.to_csv("new.csv", index=False)
    frame.assign(species=iris.target).to_csv("flowers.csv", index=False)
    frame.assign(patient=np.arange(150) % 20, y=iris.target).to_csv(
        "trial.csv", index=False
    )
    frame.assign(price=np.sqrt(np.arange(150))).to_csv("houses.csv", index=False)
    np.savetxt("train.data", np.c_[iris.data, iris.target + 1], "%g")
    assert command("tree", "--data=train.data", "--test_fraction=0", "--out=t")[0] == 0
    shutil.copy("t/tree.dt", "train.dt")


# The longer jobs are cut short; a later flag overrules an earlier one.
BRIEFLY = {
    "tvq": "--epochs=2 --nocalibrate",
    "gha": "--epochs=2",
    "train": "--epochs=2",
    "sweep": "--epochs=2",
    "digits_study": "--only=nn --seeds=1 --train_rows=100",
    "tree_study": "--data=iris --splits=2",
    "asymmetry_study": "--pairs=letters --exact_pca --seeds=3 --displays=8 --epochs=5",
    "visual_search": "--seeds=1 --epochs=2 --exact_pca --map_step=90 "
    "--train_displays=4 --test_displays=4 --q_displays=4 --spectrum_displays=4",
}


@pytest.mark.parametrize("commands", BLOCKS)
@pytest.mark.usefixtures("no_figures")  # Each script's own tests draw them.
def test_the_commands_of_a_page_run(commands, examples, command):
    for line in commands:
        script, *flags = shlex.split(line)
        more = BRIEFLY.get(script, "").split() * ("--learner=qp" not in line)
        more += ["--warps=1"] * ("--invariance" in line)
        more += ["--calibrate"] * ("--target_error" in line)
        status, _, err = command(script, *flags, *more)
        assert status == 0, f"{line}\n{err}"


def test_the_readmes_python_trains_a_model_for_each_theta(capsys):
    (code,) = re.findall(r"```python\n(.*?)```", PAGES[0].read_text("utf-8"), re.S)
    exec(code, {})
    errors = np.array(capsys.readouterr().out.strip("[]\n").split(), float)
    x, y = load_digits(return_X_y=True)
    means = np.stack([x[::2][y[::2] == digit].mean(0) for digit in range(10)])
    nearest = np.linalg.norm(x[1::2, None] - means, axis=2).argmin(1)
    assert len(set(errors)) == 3 and errors.max() < np.mean(nearest != y[1::2]) / 2


@pytest.mark.parametrize("script", launcher.SCRIPTS)
def test_help_has_an_example_of_the_scripts_own_flags(script, command, mylab):
    status, out, _ = command(script, "--help")
    examples, flags = out.split("Examples:")[1].split("Flags:")
    assert status == 0 and "--" in examples and "logtostderr" not in flags
    for line in examples.splitlines():
        # A learner's settings are flags only once it is named.
        out = command(script, *re.findall(r"--learner=\S+", line), "--help")[1]
        flags = re.findall(r"^  --(?:\[no\])?(\w+)", out.split("Flags:")[1], re.M)
        assert set(re.findall(r"--(\w+)", line)) <= set(flags), line


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    """The notebooks share one, since it takes seconds to import the libraries."""
    folder = str(tmp_path_factory.mktemp("kernel"))
    manager = jupyter_client.KernelManager(
        client_class="jupyter_client.asynchronous.AsyncKernelClient"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("JAXMARGIN_DATA", raising=False)
        patch.delenv("MPLBACKEND")
        for variable in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
            patch.setenv(variable, folder)
        manager.start_kernel(cwd=folder)
    yield manager
    manager.shutdown_kernel(now=True)


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("docs/notebooks/*.ipynb")), ids=lambda path: path.stem
)
def test_a_notebook_runs_offline(path, kernel):
    notebook = nbformat.read(path, 4)
    # It must not lean on a name that an earlier notebook defined.
    notebook.cells.insert(0, nbformat.v4.new_code_cell("%reset -f"))
    client = nbclient.NotebookClient(notebook, kernel, timeout=600)
    try:
        client.execute()
    finally:
        client.kc.stop_channels()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs)
    assert not [output for output in outputs if output.get("name") == "stderr"]


def test_the_reference_lists_just_the_public_names():
    listed = {}
    for row in (ROOT / "docs/api.md").read_text(encoding="utf-8").splitlines():
        if heading := re.fullmatch(r"#+ `([\w.]+)`", row):
            names = listed[heading[1]] = set()
        elif row.startswith("| `"):
            names.update(re.findall(r"`(\w+)`", row.split("|")[1]))
    public, due = {}, ["jaxmargin", "jaxmargin.estimators", "jaxmargin.plots"]
    while due:
        module = importlib.import_module(due.pop())
        inner = {n for n in module.__all__ if type(getattr(module, n)) is type(module)}
        public[module.__name__] = set(module.__all__) - inner
        due += [f"{module.__name__}.{name}" for name in inner]
    assert listed == public


def test_the_table_of_stored_types_has_just_their_fields():
    page = (ROOT / "docs/files.md").read_text(encoding="utf-8")
    table = page.split("| Type | Fields |")[1].split("\n\n")[0]
    rows = re.findall(r"^\| `([\w.]+)` \|(.*?)\|", table, re.M)
    assert {name: set(re.findall(r"`(\w+)`", cell)) for name, cell in rows} == {
        name: {field.name for field in own_fields(cls)}
        for name, cls in STORED.items()
        if cls.__module__.startswith("jaxmargin.")
    }


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "BUILD_NOTES.md"], ids=lambda p: p.stem
)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\(([^):#]+)#?([\w-]*)\)", page.read_text(encoding="utf-8")
    ):
        assert (page.parent / target).exists(), target
        if anchor:
            text = (page.parent / target).read_text(encoding="utf-8")
            headings = re.findall(r"^#+ (.*)", text, re.M)
            plain = (re.sub(r"[^\w -]", "", h.lower()) for h in headings)
            assert anchor in [h.replace(" ", "-") for h in plain], anchor
