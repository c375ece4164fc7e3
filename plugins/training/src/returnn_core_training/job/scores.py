"""The keys for scores."""

from collections.abc import Mapping

import attrs

from returnn_core import Config, UserError
from returnn_core.kit import whole_number
from returnn_core_training.job import readers
from returnn_core_training.job.section import Parser, Section, key


@attrs.frozen
class BestScore:
    """The options of `best_score`: a score's name as in the score file, and whether "min" or "max" is best."""

    key: str
    mode: str = "min"

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.key, str):
            raise UserError(f"The key of best_score is {self.key!r:.80}. Use a score's name, such as 'dev_loss_ctc'.")
        if self.mode not in ("min", "max"):
            raise UserError(f"The mode of best_score is {self.mode!r:.80}. Use 'min' or 'max'.")


@attrs.frozen
class EarlyStopping:
    """The options of `early_stopping`."""

    patience: int

    def __attrs_post_init__(self) -> None:
        whole_number(self.patience, "patience of early_stopping", 1)


def _best_score(config: Config, name: str) -> BestScore | None:
    if isinstance(config.typed_value(name), int | float):  # A config's own variable of this name, and no option.
        return None
    return readers.options(config, name, BestScore, '{"key": "dev_loss_ctc", "mode": "min"}')


def _early_stopping(config: Config, name: str) -> EarlyStopping | None:
    if config.typed_value(name) is False:
        return None
    return readers.options(config, name, EarlyStopping, '{"patience": 5}')


@attrs.frozen(kw_only=True)
class ScoreKeys(Section):
    """What is reported, under which names, and where it is kept."""

    learning_rate_file: str | None = key(readers.output_path, None, "The [score file](checkpoints.md#the-score-file)")
    calculate_exp_loss: bool = key(
        readers.switch, False, "Also reports `<name>:exp` for each loss that is not `as_error`"
    )
    score_prefixes: Mapping[str, str] = key(
        readers.mapping, {}, "By dataset name, what precedes a loss's name in place of `<dataset>_loss_`"
    )
    best_score: BestScore | None = key(
        _best_score,
        None,
        '`{"key": ..., "mode": "min"}`: the score that tells [the best epoch](steering.md#the-best-epoch)',
    )
    early_stopping: EarlyStopping | None = key(
        _early_stopping,
        None,
        '`{"patience": n}`: [ends the training](steering.md#early-stopping) after n epochs without a better score',
        tasks=["train"],
    )

    def validate(self, parser: Parser) -> None:
        if self.early_stopping is not None and self.best_score is None and "best_score" not in parser.faulty_keys:
            parser.fault(
                'early_stopping needs the score to watch. Add a line such as best_score = {"key": "dev_loss_ctc"}.',
                "early_stopping",
            )

    def prefix(self, dataset_name: str) -> str:
        """What precedes a loss's name in the name of its score on that dataset."""
        return str(self.score_prefixes.get(dataset_name, f"{dataset_name}_loss_"))
