"""The job: all sections of a config."""

from typing import Any, Self

import attrs

from returnn_core import Config
from returnn_core.kit import Batching
from returnn_core_training.job.batches import Batches, read_batches
from returnn_core_training.job.data import DataKeys
from returnn_core_training.job.general import GeneralKeys
from returnn_core_training.job.monitoring import MonitoringKeys
from returnn_core_training.job.newbob import NewbobKeys
from returnn_core_training.job.rates import RateKeys
from returnn_core_training.job.resubmission import ResubmissionKeys
from returnn_core_training.job.saving import SavingKeys
from returnn_core_training.job.scores import ScoreKeys
from returnn_core_training.job.section import Parser, Section
from returnn_core_training.job.start import StartKeys


@attrs.frozen(kw_only=True)
class Job:
    """A config, parsed for one task. An engine derives its own job from this, with a field for each of its sections."""

    config: Config  # For users' code and outside observers. Engines read the sections.
    task: str
    batches: Batches
    general: GeneralKeys
    data: DataKeys
    rates: RateKeys
    newbob: NewbobKeys
    scores: ScoreKeys
    start: StartKeys
    saving: SavingKeys
    monitoring: MonitoringKeys
    resubmission: ResubmissionKeys

    @property
    def has_other_weights(self) -> bool:
        """Whether an engine's own keys supply weights, so that the lack of a checkpoint is no surprise."""
        return False

    @classmethod
    def parse(cls, config: Config, task: str | None = None) -> Self:
        """The job for `task`, by default the config's own. Raises a UserError that names all faults."""
        parser = Parser(config, task)
        job = cls.read(parser)
        parser.raise_faults()
        return job

    @classmethod
    def read(cls, parser: Parser) -> Self:
        """The job, with the default in place of each faulty value. The faults go to `parser`."""
        sections: dict[str, Any] = {name: section.read(parser) for name, section in cls.sections().items()}
        batches = read_batches(parser, sections["data"], cls.read_batching)
        return cls(config=parser.config, task=parser.task, batches=batches, **sections)

    @classmethod
    def read_batching(cls, config: Config, *, train: bool) -> Batching:
        """The rules for one kind of pass. An engine overrides it to add a `grouping` of its own."""
        return Batching.from_config(config, train=train)

    @classmethod
    def sections(cls) -> dict[str, type[Section]]:
        """The class of each section, by the name of its field."""
        kinds = {field.name: field.type for field in attrs.fields(attrs.resolve_types(cls))}
        return {name: kind for name, kind in kinds.items() if isinstance(kind, type) and issubclass(kind, Section)}

    @classmethod
    def known_keys(cls) -> list[str]:
        """The names of all keys, for the hook `offer_config_keys`."""
        return [name for section in cls.sections().values() for name in section.declared_keys()]
