from pathlib import Path

FRONTEND = Path(__file__).resolve().parents[2] / "frontend"


def test_one_file_includes_mlir():
    users = [path for path in FRONTEND.rglob("*.[ch]") if "<mlir-c/" in path.read_text()]
    assert users == [FRONTEND / "ir.c"]
