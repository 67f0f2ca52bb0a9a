import ast
import importlib
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    "script", sorted(Path(__file__).parents[1].glob("benchmarks/*.py")), ids=lambda path: path.name
)
def test_a_benchmark_imports_only_what_the_package_has(script):
    """Most benchmarks are too long to run here, so a renamed function would break one unseen."""
    for node in ast.walk(ast.parse(script.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "overnight":
            module = importlib.import_module(node.module)
            for name in (each.name for each in node.names):
                assert hasattr(module, name) or importlib.util.find_spec(f"{node.module}.{name}"), name
