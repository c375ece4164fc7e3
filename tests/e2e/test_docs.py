import re
import subprocess

import pytest

from returnn_core import kit
from support import ROOT, Environment

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/*.md")])


def test_the_plugin_guide_works_as_written(tmp_path):
    environment = Environment(tmp_path / "env")
    environment.pip("install", ROOT / "core", ROOT / "plugins" / "engine_torch")
    # The environment borrows pip and pytest, which leaves it without their scripts.
    tools = f"""
        PATH="{environment.folder}/bin:$PATH"
        pip() {{ python -m pip "$@" --no-index --no-build-isolation; }}
        pytest() {{ python -m pytest "$@"; }}
    """
    blocks = re.findall(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', (ROOT / "docs/plugins.md").read_text(), re.M | re.S)
    assert sum(language == "sh" for language, _, _ in blocks) >= 3
    for language, file, text in blocks:
        if language != "sh":
            (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / file).write_text(text)
            continue
        result = subprocess.run(["bash", "-ec", tools + text], cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        for expected in re.findall(r"^# prints: (.*)", text, re.M):
            assert expected in result.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files(page):
    targets = re.findall(
        r"\]\((?!https?:|#)([^)#\s]+)", re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_config_reference_has_every_key_that_a_plugin_declares():
    documented = set(re.findall(r"`(\w+)", (ROOT / "docs" / "config.md").read_text()))
    assert sorted(kit.get_registry().config_keys() - documented) == []


def test_the_page_of_the_kit_has_every_name():
    assert set(kit.__all__) - set(re.findall(r"`(\w+)`", (ROOT / "docs" / "kit.md").read_text())) == set()
