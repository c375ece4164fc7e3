import re

import pytest

from returnn_core._cli.main import main
from returnn_core._plugins.install_hints import KNOWN_OFFERS
from returnn_core.kit import get_registry
from support import ROOT

COMMANDS = get_registry().names("commands")
# These run a task, write files or filter text. Any other command reports.
NOT_REPORTING = {"average-checkpoints", "bliss-to-ogg-zip", "export-onnx", "hdf-dump", "make-archive", "make-root"}
NOT_REPORTING |= {"new-plugin", "run"}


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


def test_the_commands_of_a_missing_plugin_can_be_named():
    offered = {
        name: plugin.distribution.removeprefix("returnn-core-").replace("-", "_")
        for plugin in get_registry().plugins
        for name in plugin.offers.get("commands", {})
    }
    assert {name: offered.get(name) for name in KNOWN_OFFERS["commands"]} == KNOWN_OFFERS["commands"]
