"""The keys that ask for something that this engine does not do."""

from collections.abc import Mapping
from typing import Any

import attrs

from returnn_core import Config, UserError
from returnn_core.kit import log, suggest
from returnn_core_engine_torch.keys import REFUSED_KEYS
from returnn_core_training.job import Parser, Section, key, readers

# DataLoader arguments that only tune its workers, of which there are none here.
_LOADER_TUNING = (
    "multiprocessing_context",
    "num_workers",
    "persistent_workers",
    "pin_memory",
    "pin_memory_device",
    "prefetch_factor",
    "timeout",
)


def _loader_options(config: Config, name: str) -> dict[str, Any]:
    options = readers.mapping(config, name)
    for option, value in options.items():
        if option not in _LOADER_TUNING and value:
            raise UserError(
                f"The option {option!r} of {name} is not supported, as threads read the data here. "
                f"Remove it. {suggest(option, _LOADER_TUNING)}"
            )
    return options


@attrs.frozen(kw_only=True)
class UnsupportedKeys(Section):
    """Refuses what would change a result if it were passed over."""

    tasks = ("train", "eval", "forward")

    torch_dataloader_opts: Mapping[str, Any] = key(
        _loader_options, {}, "Options that tune workers have no effect. Others, such as `collate_fn`, are refused."
    )

    def validate(self, parser: Parser) -> None:
        for name, remedy in REFUSED_KEYS.items():
            if parser.config.typed_value(name) not in (None, False, ""):
                parser.fault(f"The config key {name!r} is not supported. {remedy}")
        ignored = sorted(name for name in parser.config.typed_dict if name.startswith("tf_"))
        if ignored:
            log.warning("The torch engine ignores the TensorFlow keys %s.", ", ".join(ignored))
