"""The manual builds as a site. mkdocs fails on a broken link or anchor, and on a page that the menu lacks."""

import importlib
import json
import re
import subprocess
import sys

import pytest

from support import ROOT


def build(config, site):
    command = [sys.executable, "-m", "mkdocs", "build", "--config-file", config, "--site-dir", site]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_site_builds_and_has_every_public_name(tmp_path):
    result = build(ROOT / "mkdocs.yml", tmp_path)
    assert result.returncode == 0, result.stderr

    entries = json.loads((tmp_path / "search" / "search_index.json").read_text())["docs"]
    pages = {entry["location"].partition("#")[0] for entry in entries}
    readmes = [path.relative_to(ROOT) for path in [*ROOT.glob("*.md"), *ROOT.glob("examples/*/README.md")]]
    assert {f"repository/{path.with_suffix('.html')}".replace("README", "index") for path in readmes} - pages == set()

    anchors = set(re.findall(r'id="([\w.]+)"', "".join(path.read_text() for path in tmp_path.rglob("*.html"))))
    packages = [path.parent.name for path in ROOT.glob("plugins/*/src/*/__init__.py")]
    modules = map(importlib.import_module, ["returnn_core", "returnn_core.kit", *packages])
    public = {f"{m.__name__}.{name}": getattr(m, name) for m in modules for name in getattr(m, "__all__", ())}
    documented = [public[name] for name in public.keys() & anchors]  # One entry serves all names of an object.
    assert [name for name, value in public.items() if not any(value is each for each in documented)] == []


@pytest.mark.parametrize("link", ["absent.md", "index.md#absent"])
def test_a_broken_link_fails_the_build(tmp_path, link):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / "index.md").write_text(f"# Start\n\n[A link]({link})\n")
    settings = {"INHERIT": ROOT / "mkdocs.yml", "hooks": f"[{ROOT}/tools/site_links.py]", "nav": "[index.md]"}
    (tmp_path / "mkdocs.yml").write_text("".join(f"{key}: {value}\n" for key, value in settings.items()))
    result = build(tmp_path / "mkdocs.yml", tmp_path / "site")
    assert result.returncode == 1 and "absent" in result.stderr
