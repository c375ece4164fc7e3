"""`tools/cleanup-old-models.py`: the task `cleanup_old_models`, with flags in place of overrides."""

import contextlib
import os

from returnn_core import UserError
from returnn_core.kit import command_parser, get_registry, start_config


def main(arguments: list[str]) -> int | None:
    parser = command_parser(
        "cleanup-old-models",
        "Remove the checkpoints that the config's cleanup_old_models does not keep. It asks first.",
        "--config returnn.config --dry_run",
    )
    parser.add_argument("--config", metavar="FILE", help="without it, give --model and --scores")
    parser.add_argument("--cwd", default=".", metavar="DIR", help="the folder that all paths start from")
    parser.add_argument("--model", metavar="PREFIX", help="in place of the config's `model`")
    parser.add_argument("--scores", metavar="FILE", help="in place of the config's `learning_rate_file`")
    parser.add_argument("--dry_run", action="store_true", help="only tell what would go")
    options = parser.parse_args(arguments)
    if not (options.config or options.model):
        parser.error("give --config or --model")
    if not os.path.isdir(options.cwd):
        raise UserError(f"--cwd is {options.cwd}, which is no folder. Name the training's working folder.")

    with contextlib.chdir(options.cwd):
        config = start_config([options.config] if options.config else [], [("task", "cleanup_old_models")])
        flags = {"model": options.model, "learning_rate_file": options.scores, "dry_run": options.dry_run}
        config.update({key: value for key, value in flags.items() if value})
        task = get_registry().load("engines", config.value("backend", "torch"), "cleanup_old_models")
        status: int | None = task(config)
    return status
