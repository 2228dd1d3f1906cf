import ast

import pytest
from helpers import ROOT

# Lowest first. A part may import those of earlier rows, and no other.
LAYERS = [
    {"errors", "compat", "progress"},
    {"ops", "tables"},
    {"data"},
    {"structures"},
    {"evaluation", "objectness", "proposals", "drawing", "writers"},
    {"config"},
    {"modeling", "run_folder"},
    {"loading", "mining"},
    {"fast", "papers"},
    {"models"},
    {"engine", "detector"},
    {"recipes"},
    {"report", "review"},
    {"commands"},
    {"cli"},
    {"__init__", "__main__"},
]
LEVEL = {part: index for index, parts in enumerate(LAYERS) for part in parts}


def imported_parts(source):
    for node in ast.walk(ast.parse(source)):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        yield from (name.split(".")[1] for name in names if name.startswith("wsod2_d2."))


@pytest.mark.parametrize(
    "source",
    ["import os, wsod2_d2.cli.demo", "from wsod2_d2 import cli", "from wsod2_d2.cli import x"],
)
def test_every_form_of_import_is_seen(source):
    assert list(imported_parts(source)) == ["cli"]


def test_imports_run_one_way():
    wrong = []
    for path in (ROOT / "wsod2_d2").rglob("*.py"):
        own = path.relative_to(ROOT / "wsod2_d2").parts[0].removesuffix(".py")
        for other in imported_parts(path.read_text(encoding="utf-8")):
            # The package's own `__init__` imports nothing at first, so this may come from it.
            if other not in (own, "require_libraries") and LEVEL[other] >= LEVEL[own]:
                wrong.append(f"{path.name} imports {other}")
    assert not wrong
