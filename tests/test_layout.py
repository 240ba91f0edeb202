"""The direction of imports, which docs/architecture.md explains."""

import ast
import collections
import graphlib
from pathlib import Path

import kinestage

ROOT = Path(kinestage.__file__).parent
LAYERS = (
    "__main__ cli viewer examples scenes",
    "envs torch",
    "__init__",
    "selection sensors collision",
    "labels ownership",
    "builder",
    "bridge",
    "formats",
    "solvers",
    "mjmodel",
    "fused",
    "fused.kernels",
    "fused.physics",
    "stage",
    "model",
    "jit",
    "spatial errors cache capture device",
)
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer.split()}
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_bytes()) for path in ROOT.rglob("*.py")
}


def module_of(name):
    inner = name.removeprefix("kinestage").lstrip(".")
    return next((each for each in (inner, f"{inner}.__init__".lstrip(".")) if each in TREES), None)


def imports(tree):
    """The package's modules that one imports: at its top, in its functions, or only for their types."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (module_of(each.name) for each in node.names if each.name.startswith("kinestage"))
        elif isinstance(node, ast.ImportFrom) and (node.level or node.module.startswith("kinestage")):
            assert not node.level, "imports are absolute"
            yield from (module_of(f"{node.module}.{each.name}") or module_of(node.module) for each in node.names)


IMPORTS = {name: set(imports(tree)) for name, tree in TREES.items()}


def depth(module):
    parts = module.split(".")
    return DEPTH.get(".".join(parts[:2]), DEPTH[parts[0]])


def test_imports_point_down():
    assert [(name, each) for name, used in IMPORTS.items() for each in used if depth(each) < depth(name)] == []


def test_imports_have_no_cycle():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) == len(TREES)


def test_nothing_is_imported_by_a_string():
    calls = [(name, node) for name, tree in TREES.items() for node in ast.walk(tree) if isinstance(node, ast.Call)]
    assert [name for name, call in calls if ast.unparse(call.func).endswith(("import_module", "__import__"))] == []


def test_no_two_classes_share_a_name():
    owners = collections.defaultdict(list)
    for name, tree in TREES.items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef):
                owners[node.name].append(name)
    assert {name: modules for name, modules in owners.items() if len(modules) > 1} == {}
