import ast
import re
import shutil

from helpers import ROOT, python

LAYERS = [
    "errors",
    "lazy",
    "memory",
    "progress",
    "hashing",
    "reading",
    "files",
    "spreadsheets",
    "devices",
    "quiet",
    "vision",
    "stats",
    "corpus",
    "stimuli",
    "models",
]
LAYERS += ["runs", "training", "probes", "game", "report", "pipeline", "study", "notebook", "cli"]


def test_imports_point_one_way():
    checked = 0
    for file in (ROOT / "mechground").rglob("*.py"):
        own = file.relative_to(ROOT / "mechground").with_suffix("").parts[0]
        if own == "__init__" or file.name == "__main__.py":
            continue
        for node in ast.walk(ast.parse(file.read_text())):
            package, _, rest = (getattr(node, "module", None) or "").partition(".")
            assert package != "transformer_lens" or own == "models", file
            if package == "mechground":
                assert LAYERS.index(rest.split(".")[0]) <= LAYERS.index(own), (file, rest)
                checked += 1
    assert checked > 100


def test_the_api_pages_code_runs(trained, tmp_path):
    shutil.copytree(trained().path, tmp_path / "runs/demo")
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL)
    assert "grounded" in python("-c", "\n".join(blocks), cwd=tmp_path)
    assert (tmp_path / "runs/demo/results/embedding_norms.parquet").is_file()
