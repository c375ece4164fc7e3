"""Parsing a config into sections."""

import importlib
import inspect
import pkgutil
import runpy

import attrs
import pytest

import returnn_core_training
from returnn_core import Config, UserError
from returnn_core_engine_torch.job import TorchJob
from returnn_core_training.job import Job, Parser, Section, key, readers
from support import ROOT

SOUND = {"train": {"class": "Any"}, "extern_data": {"data": {"dim": 3}}, "batch_size": 10, "learning_rate": 0.1}


@attrs.frozen(kw_only=True)
class BeamKeys(Section):
    beam_size: int = key(readers.count(1), 4, "Hypotheses to keep")
    prunes: bool = key(readers.switch, True, "Whether to prune", if_none=False)
    lexicon: str = key(readers.text, None, "The words", required="a path", tasks=["forward"])


@attrs.frozen(kw_only=True)
class BeamJob(Job):
    beam: BeamKeys


def faults(job_class=Job, **keys):
    parser = Parser(Config(SOUND | keys))
    job_class.read(parser)
    return parser.faults


def test_a_section_of_another_engine_has_defaults_values_and_known_keys():
    assert BeamJob.parse(Config(SOUND)).beam == BeamKeys(beam_size=4, prunes=True, lexicon=None)
    job = BeamJob.parse(Config(SOUND | {"beam_size": "8", "prunes": None, "num_epochs": None}))
    assert (job.beam.beam_size, job.beam.prunes, job.general.num_epochs) == (8, False, 5)
    assert set(BeamJob.known_keys()) - set(Job.known_keys()) == {"beam_size", "prunes", "lexicon"}
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        job.beam.beam_size = 1


def test_all_faults_come_in_one_error():
    config = Config(SOUND | {"beam_size": 0, "save_interval": [1, 2], "learning_rate_control": "newbop", "train": None})
    with pytest.raises(UserError) as caught:
        BeamJob.parse(config)
    fragments = ["needs the key 'train'", "Did you mean 'newbob'?", "save_interval is [1, 2]", "beam_size is 0"]
    assert len(caught.value.parts) == 4
    assert all(fragment in part for fragment, part in zip(fragments, caught.value.parts, strict=True))


def test_a_faulty_key_causes_no_second_fault():
    assert faults(learning_rate=-1) == ["learning_rate is -1. Use a finite number that is 0 or more."]


def test_a_task_reads_only_its_own_keys():
    forward = {"task": "forward", "forward_data": "train", "learning_rate": "many", "save_interval": 0}
    assert faults(BeamJob, **forward, lexicon="words") == []
    assert faults(BeamJob, **forward) == ["The config needs the key 'lexicon': a path."]


def test_no_key_is_declared_twice():
    names = TorchJob.known_keys()
    assert len(names) == len(set(names))


@pytest.mark.parametrize(
    ("keys", "arguments"),
    [
        ({}, None),
        ({"grad_scaler": {}}, {}),
        ({"torch_amp": "float16"}, {}),
        ({"torch_amp": "float16", "grad_scaler": None}, None),
        ({"torch_amp": {"grad_scaler": None}, "grad_scaler": {}}, None),
        ({"torch_amp": {"grad_scaler": {"init_scale": 2}}, "grad_scaler": None}, {"init_scale": 2}),
    ],
)
def test_the_choice_of_the_grad_scaler(keys, arguments):
    assert TorchJob.sections()["device"].parse(Config(keys)).scaler_arguments == arguments


def test_the_config_reference_is_current():
    page = (ROOT / "docs" / "config.md").read_text(encoding="utf-8")
    tool = runpy.run_path(str(ROOT / "tools" / "config_reference.py"))
    assert tool["updated"](page) == page, "Run: python tools/config_reference.py"


def test_each_exported_class_and_function_has_a_docstring():
    found = pkgutil.iter_modules(returnn_core_training.__path__, "returnn_core_training.")
    modules = [importlib.import_module(module.name) for module in found]
    exported = [getattr(module, name) for module in modules for name in getattr(module, "__all__", ())]
    documentable = [item for item in exported if inspect.isclass(item) or inspect.isfunction(item)]
    assert len(documentable) > 40
    assert [item for item in documentable if not item.__doc__] == []
