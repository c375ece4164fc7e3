"""The arguments."""

import argparse

from returnn_core.kit import command_parser, parse_with_overrides
from returnn_core_engine_torch.commands.checkpoint.cleanup import cleanup
from returnn_core_engine_torch.commands.checkpoint.show import show
from returnn_core_engine_torch.commands.checkpoint.target import resolve
from returnn_core_engine_torch.commands.checkpoint.verify import verify


def main(arguments: list[str]) -> int:
    parser = _parser()
    options, overrides = parse_with_overrides(parser, arguments)
    for name in ("dry_run", "keep_last", "keep_best", "keep", "scores"):
        if options.action != "cleanup" and getattr(options, name) is not parser.get_default(name):
            parser.error(f"--{name.replace('_', '-')} goes with cleanup only")
    target = resolve(options.place, overrides)
    if options.action == "cleanup":
        return cleanup(target, options)
    if options.action == "show":
        return show(target, options.json)
    return verify(target, options.json)


def _parser() -> argparse.ArgumentParser:
    parser = command_parser(
        "checkpoint",
        "show     list the checkpoints of a training, or the tensors in one file\n"
        "verify   compare the files with their checksums, and exit with 1 if one is damaged\n"
        "cleanup  remove the checkpoints that the rules of cleanup_old_models do not keep",
        "cleanup config.py --keep-best 2 --dry-run",
    )
    parser.add_argument("action", choices=["show", "verify", "cleanup"])
    parser.add_argument("place", metavar="PLACE", help="a config, a folder, a prefix such as models/epoch, or one file")
    parser.add_argument("--json", action="store_true", help="print JSON in place of text")
    add = parser.add_argument_group("cleanup", "These win over the config.").add_argument
    add("--dry-run", action="store_true", help="only say what would be removed")
    add("--keep-last", type=int, metavar="N", help="keep the N newest (default: 2)")
    add("--keep-best", type=int, metavar="N", help="keep the N best by each score (default: 4)")
    add("--keep", type=_epochs, metavar="A,B", help="keep these epochs in place of the milestones; '' for none")
    add("--scores", metavar="FILE", help="the score file (default: the config's, else the scores in the manifests)")
    return parser


def _epochs(text: str) -> list[int]:
    try:
        return [int(word) for word in text.replace(",", " ").split()]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected epochs such as 10,20, not {text!r}") from None
