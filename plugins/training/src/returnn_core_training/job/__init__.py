"""The config, parsed once into frozen sections. A key is one field of a section, with its reader, default and doc."""

from returnn_core_training.job import readers
from returnn_core_training.job.data import DataKeys, NamedDataset
from returnn_core_training.job.general import GeneralKeys
from returnn_core_training.job.job import Job
from returnn_core_training.job.monitoring import MonitoringKeys
from returnn_core_training.job.newbob import NewbobKeys
from returnn_core_training.job.rates import RateKeys
from returnn_core_training.job.saving import Retention, SavingKeys
from returnn_core_training.job.scores import BestScore, ScoreKeys
from returnn_core_training.job.section import Key, Parser, Section, key
from returnn_core_training.job.start import StartKeys

__all__ = [
    "BestScore",
    "DataKeys",
    "GeneralKeys",
    "Job",
    "Key",
    "MonitoringKeys",
    "NamedDataset",
    "NewbobKeys",
    "Parser",
    "RateKeys",
    "Retention",
    "SavingKeys",
    "ScoreKeys",
    "Section",
    "StartKeys",
    "key",
    "readers",
]
