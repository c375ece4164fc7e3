import re

import pytest

from returnn_core._cli.main import main
from returnn_core._plugins.install_hints import OUR_DISTRIBUTIONS, known_offers
from returnn_core.kit import get_registry
from support import ROOT

COMMANDS = get_registry().names("commands")
# These run a task, write files or filter text. Any other command reports.
NOT_REPORTING = {"average-checkpoints", "bliss-to-ogg-zip", "export-onnx", "hdf-dump", "make-archive", "make-root"}
NOT_REPORTING |= {"make-lexicon", "new-plugin", "run", "vocab"}
# These have the flags of RETURNN's tools, and no others.
NOT_REPORTING |= {"calculate-word-error-rate", "cleanup-old-models", "dump-dataset-raw-strings", "tune-scales"}


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help_with_an_example_and_json_if_it_reports(name, capsys):
    with pytest.raises(SystemExit) as ended:
        main([name, "--help"])
    text = capsys.readouterr().out
    assert ended.value.code == 0
    assert re.search(rf"^example:\n  .*returnn-core {name}\b", text, re.M)
    assert "--json" in text or name in NOT_REPORTING


def test_the_manual_lists_each_command():
    manual = (ROOT / "docs" / "commands.md").read_text(encoding="utf-8")
    assert sorted(re.findall(r"^\| \[`([\w-]+)`\]\(", manual, re.M)) == sorted(COMMANDS)


@pytest.mark.parametrize("kind", ["datasets", "vocabularies", "text_processors", "caches", "engines", "commands"])
def test_whatever_a_plugin_offers_has_an_install_hint(kind):
    offered = {
        name: plugin.distribution.removeprefix("returnn-core-").replace("-", "_")
        for plugin in get_registry().plugins
        if plugin.distribution in OUR_DISTRIBUTIONS - {"returnn-core"}
        for name in plugin.offers.get(kind, {})
    }
    assert known_offers(kind) == offered


def test_the_registry_knows_which_distributions_are_ours():
    folders = {f"returnn-core-{folder.name.replace('_', '-')}" for folder in ROOT.glob("plugins/*")}
    assert folders == OUR_DISTRIBUTIONS - {"returnn-core"}
