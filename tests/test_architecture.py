"""Imports run one way: from the edges through the library to the engine."""

import ast
import graphlib
import importlib.util
import re
from pathlib import Path

import pytest

import vbtensor as vb
from vbtensor import extend

ROOT = Path(__file__).parents[1]
ORDER = [
    "runtime", "core", "kernels", "ops", "tensors", "compiler", "pytree", "summary", "hooked", "module",
    "sparse", "adjacency", "fft", "linalg", "distributions", "sharding", "extend",
]  # fmt: skip
EDGES = ["compute", "scibasic", "export"]
ON_TOP = ["layers", "training"]
DIALECT = "torch"  # an edge that may use all the rest


def module_name(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(["vbtensor", *(part for part in parts if part not in ("vbtensor", "__init__"))])


FILES = {
    module_name(path): path
    for folder in ("vbtensor", *ON_TOP)
    for path in sorted((ROOT / folder).rglob("*.py"))
}
TREES = {name: ast.parse(path.read_text(encoding="utf-8")) for name, path in FILES.items()}


def imported(node, package):
    """What running the file imports, in functions too. What only a type checker reads does not count."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        yield from (f"{base}.{alias.name}" for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imported(child, package)


IMPORTS = {
    name: set(imported(tree, name if FILES[name].stem == "__init__" else name.rpartition(".")[0]))
    for name, tree in TREES.items()
}
USES = {  # our own files
    name: {x if x in FILES else x.rpartition(".")[0] for x in names if x.split(".")[0] == "vbtensor"}
    for name, names in IMPORTS.items()
}


def part(name):
    return [*name.split("."), "the whole package"][1]


def files_of(*parts):
    return [name for name in FILES if part(name) in parts]


def attributes(name, owner):
    found = (node for node in ast.walk(TREES[name]) if isinstance(node, ast.Attribute))
    return {node.attr for node in found if getattr(node.value, "id", None) == owner}


def test_every_file_has_its_place():
    assert set(FILES) == {"vbtensor", *files_of(*ORDER, *EDGES, *ON_TOP, DIALECT)}


def test_no_part_imports_a_later_one():
    rings = ORDER + EDGES
    for name in files_of(*rings):
        assert set(map(part, USES[name])) <= set(rings[: rings.index(part(name)) + 1]), name


def test_there_is_no_circle_of_imports():
    assert len(list(graphlib.TopologicalSorter(USES).static_order())) == len(FILES)


def test_nothing_inside_uses_an_edge():
    for name in files_of(*ORDER, *ON_TOP):
        assert not {*map(part, USES[name]), *attributes(name, "vb")} & {*EDGES, DIALECT}, name


@pytest.mark.parametrize("package", ON_TOP)
def test_layers_and_training_use_only_public_names(package):
    allowed = {"vbtensor", "vbtensor.extend", *(f"vbtensor.{name}" for name in vb.__all__)}
    allowed |= {f"vbtensor.extend.{name}" for name in extend.__all__}
    for name in files_of(package):
        ours = {x for x in IMPORTS[name] if x.split(".")[0] == "vbtensor" and part(x) != package}
        ours |= {f"vbtensor.{x}" for x in attributes(name, "vb")}
        ours |= {f"vbtensor.extend.{x}" for x in attributes(name, "extend")}
        assert ours - {"vbtensor.__version__"} <= allowed, name


@pytest.mark.parametrize("package", ON_TOP)
def test_layers_and_training_leave_the_inside_of_a_tensor_alone(package):
    inside = {name for name in dir(vb.Tensor) if re.match("_[a-z]", name)}
    for name in files_of(package):
        used = [
            node for node in ast.walk(TREES[name]) if isinstance(node, ast.Attribute) and node.attr in inside
        ]
        assert [ast.unparse(node) for node in used if ast.unparse(node.value) != "self"] == [], name


@pytest.mark.parametrize("prefix", ["jax._src", "jax.experimental", "layers", "training", "torch"])
def test_no_source_imports(prefix):
    only_ways = "compilation_cache.compilation_cache", "serialize_executable"  # to keep programs on disk
    names = set().union(*IMPORTS.values()) - {f"jax.experimental.{name}" for name in only_ways}
    assert [name for name in names if f"{name}.".startswith(f"{prefix}.")] == []


def test_the_manual_shows_the_real_source():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    excerpts = re.findall(r"^# (\S+\.py)\n(.*?)\n(?=\n# \S+\.py|```)", page, re.DOTALL | re.MULTILINE)
    assert len(excerpts) >= 3
    for path, lines in excerpts:
        assert lines in (ROOT / path).read_text(encoding="utf-8"), path
