import ast
from pathlib import Path

import keras_heads

LEVELS = [
    {"types"},
    {"progress", "durable", "figures", "replicas", "batches", "terminal", "scoring", "graph_decoding"},
    {"layers", "data", "baselines", "run_folder"},
    {"losses", "backbones"},
    {"export", "lenet"},
    {"classifier"},
    {"callbacks", "finished_run"},
    {"training"},
    {"tuning", "analysis"},
    {"runs"},
    {"cli"},
    {"__main__", "__init__"},
]


def test_imports_point_one_way():
    level = {part: i for i, parts in enumerate(LEVELS) for part in parts}
    root = Path(keras_heads.__file__).parent
    for path in root.rglob("*.py"):
        part = path.relative_to(root).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("keras_heads"):
                for other in node.module.split(".")[1:2] or [alias.name for alias in node.names]:
                    assert other == part or level[other] < level[part], f"{path} imports {other}"
                    assert part != "data" or other in {"data", "types", "progress"}
