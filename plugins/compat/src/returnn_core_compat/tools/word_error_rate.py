"""`tools/calculate-word-error-rate.py`: the `wer` command with the flags that ReturnnComputeWERJob passes."""

from pathlib import Path

from returnn_core import UserError
from returnn_core.kit import atomic_file, command_parser, examples, start_log
from returnn_core_compat.tools.texts import add_dataset_flags, chosen_positions, read_dataset, text_plugin


def main(arguments: list[str]) -> None:
    parser = command_parser(
        "calculate-word-error-rate",
        "The word error rate in percent, with RETURNN's flags. By hand, `returnn-core wer` is simpler.",
        "--hyps search.py.gz --refs references.py --out wer",
    )
    parser.add_argument("--hyps", required=True, metavar="FILE", help="a dict from tag to text, or to (score, text)s")
    parser.add_argument("--refs", metavar="FILE", help="the references in the same form, in place of a dataset")
    parser.add_argument("--out", metavar="FILE", help="gets the rate")
    parser.add_argument("--expect_full", action="store_true", help="refuse hypotheses that have no reference")
    add_dataset_flags(parser)
    options = parser.parse_args(arguments)
    if bool(options.refs) == bool(options.dataset or options.config):
        parser.error("give either --refs, or --dataset or --config")
    start_log(verbosity=options.verbosity)

    text = text_plugin()
    hypotheses = text.read_texts(options.hyps)
    if options.refs:
        references = dict(sorted(text.read_texts(options.refs).items(), key=lambda entry: len(entry[1])))
    else:
        references = read_dataset(options)
    chosen = chosen_positions(references, options)
    if options.expect_full and len(chosen) < len(references):
        raise UserError(
            f"--startseq and --endseq leave out {examples(references.keys() - chosen)}. Drop them or --expect_full."
        )
    hypotheses = {tag: words for tag, words in hypotheses.items() if tag in chosen or tag not in references}
    rate = f"{text.compare_texts(chosen, hypotheses, expect_full=options.expect_full).percent:.2f}"
    print(f"Word error rate: {rate}%")
    if options.out:
        with atomic_file(options.out) as temporary:
            Path(temporary).write_text(f"{rate}\n", "utf-8")
