"""The package's modules must not import each other in a cycle.

Every import counts, also one inside a function or under TYPE_CHECKING, since those only hide a cycle.
"""

import ast
import graphlib
import importlib.util

import pytest

from support import ROOT


def import_graph(package):
    """Maps each module under the directory `package` to the modules of that package which it imports."""
    paths = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in package.rglob("*.py")
    }
    graph = {}
    for module, path in paths.items():
        parent = module if path.name == "__init__.py" else module.rpartition(".")[0]
        imported = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                source = importlib.util.resolve_name("." * node.level + (node.module or ""), parent)
                # `from a import b` depends on the module a.b if there is one, and otherwise on a itself.
                submodules = [f"{source}.{alias.name}" for alias in node.names]
                imported |= {submodule if submodule in paths else source for submodule in submodules}
        graph[module] = imported & paths.keys()
    return graph


def find_cycle(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return []


def test_the_package_has_no_import_cycle():
    graph = import_graph(ROOT / "capi/python/rankcall")
    assert "rankcall._errors" in graph["rankcall._library"]
    assert find_cycle(graph) == []


@pytest.mark.parametrize(
    "source",
    [
        "from . import first",
        "import sample.first",
        "from . import name_from_init",
        "def later():\n    from .first import name",
        "if TYPE_CHECKING:\n    from .first import name",
    ],
)
def test_the_check_sees_a_cycle(tmp_path, source):
    package = tmp_path / "sample"
    package.mkdir()
    for name, text in {
        "__init__": "from . import first",
        "first": "from . import second",
        "second": source,
    }.items():
        (package / f"{name}.py").write_text(text)
    assert "sample.second" in find_cycle(import_graph(package))
