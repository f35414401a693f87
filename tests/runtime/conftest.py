from pathlib import Path

import numpy as np
import pytest
from models import SUBTRACT, X, Y


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Run each test in a folder of its own, which holds model.mlir and inputs.npz."""
    monkeypatch.chdir(tmp_path)
    Path("model.mlir").write_text(SUBTRACT)
    np.savez("inputs.npz", X, Y)
    return tmp_path
