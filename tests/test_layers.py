import ast

from helpers import ROOT

# Lowest first. A part may import those of earlier rows, and no other.
LAYERS = [
    {"errors", "compat", "progress"},
    {"ops"},
    {"data", "structures"},
    {"mining", "objectness", "proposals"},
    {"modeling", "evaluation"},
    {"config", "config_checks", "loading"},
    {"settings"},
    {"run_folder"},
    {"detector"},
    {"outputs"},
    {"engine"},
    {"cli"},
    {"__init__", "__main__"},
]


def test_imports_run_one_way():
    level = {part: index for index, parts in enumerate(LAYERS) for part in parts}
    wrong = []
    for path in (ROOT / "wsod2_d2").rglob("*.py"):
        own = path.relative_to(ROOT / "wsod2_d2").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("wsod2_d2."):
                other = node.module.split(".")[1]
                if other != own and level[other] >= level[own]:
                    wrong.append(f"{path.name} imports {node.module}")
    assert not wrong
