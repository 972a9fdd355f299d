import os
import shutil
import sysconfig

import pytest
from commands import ROOT, write_demo
from huggingface_hub.constants import HF_HOME


@pytest.mark.parametrize("name", sorted(file.name for file in (ROOT / "notebooks").glob("*.ipynb")))
def test_notebook_runs(name, tmp_path, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    if not shutil.which("detect-train"):
        pytest.skip("the notebooks need the package installed")
    monkeypatch.setenv("HF_HOME", HF_HOME)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    write_demo(tmp_path / "my-data", 15)
    write_demo(tmp_path / "new-photos", 2)
    notebook = nbformat.read(ROOT / "notebooks" / name, 4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=400)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= 2
    assert not any("Error" in output.get("text", "") for output in outputs)
