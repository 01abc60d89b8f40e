import doctest
import importlib
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import keras
import nbclient
import nbformat
import pytest
from helpers import photo_folder

import keras_heads as kh

ROOT = Path(__file__).parent.parent
PAGES = [
    path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in path.read_text("utf-8")
]
PAPERS = {
    "deep_supervision": "DSN-SVM",
    "noisy_softmax": "epochs to 90%",
    "radius_margin": "distance between classes",
    "multi_scale": "the other scales together",
    "lenet5": "mlp_300, distorted",
    "few_images": "radius-margin, validation error",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PAPERS)
def test_a_reproduction_runs_for_a_few_steps(name, tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples" / "papers")
    importlib.import_module(name).main(["digits", "--budget", "smoke", "--figures", str(tmp_path / "plots")])
    assert PAPERS[name] in capsys.readouterr().out
    assert list((tmp_path / "plots").glob("*.png"))


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs(path, tmp_path):
    notebook = nbformat.read(path, 4)
    nbclient.NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    assert notebook.cells[-1].get("outputs") or notebook.cells[-2].get("outputs")


@pytest.mark.slow
@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.stem)
def test_a_pages_python_runs(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photo_folder(tmp_path / "photos")
    names = {}
    for block in re.findall(r"```python\n(.*?)```", path.read_text("utf-8"), re.DOTALL):
        exec(compile(block, path.name, "exec"), names)
    assert len(names) > 1


def test_the_docstrings_examples():
    modules = [m.name for m in pkgutil.walk_packages(kh.__path__, "keras_heads.") if "__main__" not in m.name]
    results = [doctest.testmod(importlib.import_module(name), extraglobs={"keras": keras}) for name in modules]
    assert sum(result.attempted for result in results) > 5
    assert not sum(result.failed for result in results)


def test_the_reference_is_up_to_date():
    written = subprocess.run([sys.executable, ROOT / "docs" / "make_reference.py"], capture_output=True, check=True)
    assert written.stdout.decode() == (ROOT / "docs" / "reference.md").read_text("utf-8")
