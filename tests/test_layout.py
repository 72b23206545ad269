"""Imports point one way, as docs/architecture.md draws them."""

import ast
import re

import pytest

from toolchain import ROOT

#: Each layer may import those before it. Packages of one layer may import each other.
LAYERS = (
    {"schemas"},
    {"exporters"},
    {"capture"},
    {"importers", "stages"},
    {"analysis"},
)
LAYER_OF = {package: number for number, layer in enumerate(LAYERS) for package in layer}
FOLDERS = {"schemas": "wavespan.schemas", "exporters": "wavespan.exporters", "tracer": "wavespan"}


def imports_of(source, package):
    """Yield the full name of all that a module imports, inside functions too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else []
            yield from (".".join(filter(None, [*base, node.module, a.name])) for a in node.names)


def layer_of(name):
    if name in ("cli", "__main__"):
        return len(LAYERS) + 1
    return LAYER_OF.get(name, len(LAYERS))


def upward_imports(source, module):
    *package, _ = parts = module.split(".")
    ours = (name for name in imports_of(source, package) if name.startswith("wavespan."))
    return [name for name in ours if layer_of(name.split(".")[1]) > layer_of(parts[1])]


def test_no_module_imports_from_a_layer_above_it():
    modules = {
        ".".join([name, *path.relative_to(ROOT / folder).with_suffix("").parts]): path
        for folder, name in FOLDERS.items()
        for path in (ROOT / folder).rglob("*.py")
    }
    assert {module.split(".")[1] for module in modules} >= LAYER_OF.keys()
    found = {name: upward_imports(path.read_text(), name) for name, path in modules.items()}
    assert {name: imports for name, imports in found.items() if imports} == {}


@pytest.mark.parametrize(
    ("module", "source"),
    [
        ("wavespan.schemas.trace", "import wavespan.exporters"),
        ("wavespan.exporters.otlp.spans", "def f():\n from ...stages import busy"),
        ("wavespan.live.relay", "from wavespan import cli"),
    ],
)
def test_every_form_of_import_is_seen(module, source):
    assert upward_imports(source, module)


@pytest.mark.parametrize("folder", ["collector", "encode"])
def test_a_native_library_includes_only_its_own_headers_and_the_schema(folder):
    root = ROOT / "native" / folder
    includes = [
        (path, name)
        for path in (*root.rglob("*.cpp"), *root.rglob("*.h"))
        for name in re.findall(r'^#include "(.*)"', path.read_text(), re.MULTILINE)
    ]
    assert includes
    foreign = [
        (path.name, name)
        for path, name in includes
        if name != "wavespan_schema.h"
        and (".." in name or not ((root / name).exists() or (path.parent / name).exists()))
    ]
    assert foreign == []


#: The collector's folders. Each may include those before it; docs/collector.md has their jobs.
COLLECTOR_FOLDERS = (
    *("include", "support", "hsa", "capture", "state", "context", "gpu", "signals", "dispatch"),
    *("sources", "calls", "devices", "markers", "sampling", "session", "loading"),
)


def test_no_folder_of_the_collector_includes_a_later_one():
    root = ROOT / "native" / "collector"
    assert {path.name for path in root.iterdir() if path.is_dir()} == set(COLLECTOR_FOLDERS)
    place = COLLECTOR_FOLDERS.index
    upward = [
        (str(path.relative_to(root)), included)
        for folder in COLLECTOR_FOLDERS
        for path in (*(root / folder).rglob("*.cpp"), *(root / folder).rglob("*.h"))
        for included in re.findall(r'^#include "(\w+)/', path.read_text(), re.MULTILINE)
        if place(included) > place(folder)
    ]
    assert upward == []
