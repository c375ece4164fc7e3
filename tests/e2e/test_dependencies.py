"""Each distribution works with only what it declares."""

import ast
import subprocess
import sys
import tomllib
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from support import ROOT

FOLDERS = [ROOT / "core", *sorted(ROOT.glob("plugins/*"))]
PROJECTS = {folder: tomllib.loads((folder / "pyproject.toml").read_text())["project"] for folder in FOLDERS}
BY_NAME = {project["name"]: project for project in PROJECTS.values()}
DISTRIBUTIONS = metadata.packages_distributions()

# Loads what a distribution exports and offers, with every library hidden that it would not bring.
LOAD_ALL = """
import importlib, logging, sys
logging.disable()  # The hidden plugins count as broken.
sys.modules.update(dict.fromkeys(name for name in sys.argv[2:] if name not in sys.modules))
package = importlib.import_module(sys.argv[1].replace("-", "_"))
for name in getattr(package, "__all__", ()):
    getattr(package, name)
from returnn_core.kit import get_registry
(plugin,) = [plugin for plugin in get_registry().plugins if plugin.distribution == sys.argv[1]]
assert not plugin.failure, plugin.failure
for kind in ("datasets", "vocabularies", "text_processors", "caches", "commands"):
    for name in plugin.offers.get(kind, ()):
        get_registry().load(kind, name)
"""


def brought_by(requirements):
    """The distributions that pip installs for these requirements."""
    found, waiting = set(), list(requirements)
    while waiting:
        requirement = Requirement(waiting.pop())
        name = canonicalize_name(requirement.name)
        if name in found or (requirement.marker and not requirement.marker.evaluate({"extra": ""})):
            continue
        found.add(name)
        if name in BY_NAME:
            waiting += BY_NAME[name]["dependencies"]
        elif list(metadata.distributions(name=name)):
            waiting += metadata.requires(name) or []
    return found


def providers(module):
    return {canonicalize_name(name) for name in [module, *DISTRIBUTIONS.get(module, [])]}


def imported_by(folder):
    for file in folder.glob("src/**/*.py"):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.partition(".")[0]


# compat stands over whatever is installed, and imports it on first use.
@pytest.mark.parametrize("folder", [f for f in FOLDERS if f.name != "compat"], ids=lambda folder: folder.name)
def test_every_import_is_declared(folder):
    project = PROJECTS[folder]
    extras = [line for lines in project.get("optional-dependencies", {}).values() for line in lines]
    declared = brought_by([project["name"], *extras])
    modules = set(imported_by(folder)) - sys.stdlib_module_names
    assert {module for module in modules if not providers(module) & declared} == set()


@pytest.mark.parametrize("folder", [f for f in FOLDERS if f.name != "compat"], ids=lambda folder: folder.name)
def test_what_is_exported_and_offered_loads_without_the_extras(folder):
    name = PROJECTS[folder]["name"]
    declared = brought_by([name])
    modules = {*DISTRIBUTIONS, *(other.replace("-", "_") for other in BY_NAME)} - sys.stdlib_module_names
    hidden = [module for module in modules if not providers(module) & declared]
    command = [sys.executable, "-c", LOAD_ALL, name, *hidden]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
