"""`tools/dump-dataset-raw-strings.py`."""

import gzip
from pathlib import Path

from returnn_core.kit import atomic_file, command_parser, start_log
from returnn_core_compat.tools.texts import add_dataset_flags, chosen_positions, read_dataset


def main(arguments: list[str]) -> None:
    parser = command_parser(
        "dump-dataset-raw-strings",
        "Write the texts of a dataset as a Python dict from tag to text, as for the references of a search.",
        "--config returnn.config --out references.py.gz",
    )
    parser.add_argument("--out", required=True, metavar="FILE", help="gzipped if the name ends in .gz")
    add_dataset_flags(parser)
    options = parser.parse_args(arguments)
    if not (options.dataset or options.config):
        parser.error("give --dataset or --config")
    start_log(verbosity=options.verbosity)

    texts = chosen_positions(read_dataset(options), options)
    lines = ["{", *(f"{tag!r}: {text!r}," for tag, text in texts.items()), "}\n"]
    content = "\n".join(lines).encode()
    if options.out.endswith(".gz"):
        content = gzip.compress(content, mtime=0)
    with atomic_file(options.out) as temporary:
        Path(temporary).write_bytes(content)
    print(f"Wrote {len(texts)} texts to {options.out}.")
