"""`returnn-core vocab`: picks the action."""

from returnn_core.kit import command_parser
from returnn_core_datasets_text.commands import vocab_build, vocab_encode

_ACTIONS = {"build": vocab_build.main, "encode": vocab_encode.main}


def main(arguments: list[str]) -> None:
    parser = command_parser(
        "vocab",
        "Build a vocabulary from text, or show what a vocabulary makes of text.",
        "build train.zip --output characters.vocab\n  returnn-core vocab encode spm.model < text.txt",
    )
    parser.add_argument("action", choices=_ACTIONS, help="each has its own --help")
    action = parser.parse_args(arguments[:1]).action
    _ACTIONS[action](arguments[1:])
