"""What job hashes, serializers and pickles see of our objects, with the alias and without."""

import functools
import importlib
import inspect
import pickle
from pathlib import Path

import pytest

from compat.sisyphus import job
from returnn_core import Dim, batch_dim, single_step_dim
from returnn_core_compat.names import DEFINED, OLD_MODULES


def test_each_class_and_function_names_the_module_that_defines_it_in_returnn():
    for module, names in DEFINED.items():
        for name in names:
            value = getattr(importlib.import_module(module), name)
            if inspect.isclass(value) or inspect.isfunction(value):
                assert (value.__module__, value.__qualname__) == (module, name)
                assert pickle.loads(pickle.dumps(value)) is value
            else:
                assert name in ("batch_dim", "single_step_dim", "prod")


@pytest.mark.parametrize(
    ("path", "identity"),
    [
        ("LayerNorm", "type returnn.frontend.normalization.LayerNorm"),
        ("swish", "function returnn.frontend.math_.silu"),
        ("dot", "function returnn.frontend.matmul.matmul"),
        ("fill", "function returnn.frontend.const.full"),
        ("dropout", "function returnn.frontend.dropout.dropout"),
        ("get_run_ctx", "function returnn.frontend.run_ctx.get_run_ctx"),
        ("audio.specaugment", "function returnn.frontend.audio.specaugment.specaugment"),
        ("encoder.conformer.ConformerEncoder", "type returnn.frontend.encoder.conformer.ConformerEncoder"),
    ],
)
def test_what_sisyphus_hashes_of_rf_members_and_how_they_are_built(path, identity):
    import returnn.frontend as rf

    value = functools.reduce(getattr, path.split("."), rf)
    assert f"{type(value).__qualname__} {value.__module__}.{value.__qualname__}" == identity
    building = importlib.import_module("returnn.frontend.build_from_dict")
    assert building._get_cls_name(value) == rf.build_dict(value)["class"]
    assert building._get_cls(building._get_cls_name(value)) is building._get_cls(identity.split()[1]) is value
    assert building.build_from_dict is rf.build_from_dict


def test_a_dim_is_hashed_by_its_size_and_kind_alone():
    importlib.import_module("returnn.tensor")
    features = Dim(8, name="any name", kind=Dim.Types.Feature)
    states = [
        (Dim(3), {"dim": 3}),
        (batch_dim, {"dim": None, "kind": "batch"}),
        (single_step_dim, {"dim": 1, "kind": "spatial"}),
        (2 * features + 1, {"dim": 17, "kind": "feature"}),
        (features.copy(match_priority=1), {"dim": 8, "kind": "feature"}),
    ]
    for dim, state in states:
        assert (type(dim).__module__, type(dim).__qualname__, dim.__sis_state__()) == (
            "returnn.tensor.dim",
            "Dim",
            state,
        )
        assert pickle.loads(pickle.dumps(dim)).__sis_state__() == state


def test_the_state_of_a_piecewise_linear_function_is_its_arguments():
    from returnn.util.math import PiecewiseLinear

    assert list(PiecewiseLinear({2: 0, 1: 5}).__getstate__().items()) == [("values", {1: 5, 2: 0})]
    state = {"values": {0: 100, 10: 200}, "kw_name": "epoch", "ignore_other_kwargs": True}
    rebuilt = object.__new__(PiecewiseLinear)
    rebuilt.__setstate__(state)
    assert (rebuilt(epoch=5, step=6), rebuilt.__getstate__(), eval(repr(rebuilt)).__getstate__()) == (150, state, state)


def test_the_source_of_a_renamed_class_is_still_found():
    import returnn.frontend as rf

    for cls in (rf.RunCtx, rf.Dim, rf.SelfAttention, rf.RelPosSelfAttention):
        assert inspect.getsource(cls).startswith(f"class {cls.__qualname__}")


def test_dims_travel_between_processes_with_and_without_the_alias():
    importlib.import_module("returnn.tensor")
    size = Dim(3)
    Path("dims").write_bytes(pickle.dumps([batch_dim, size, size + 1, size.copy(match_priority=1)]))
    without_alias = """
import pickle, sys, returnn_core
batch, size, larger, twin = pickle.load(open("dims", "rb"))
print(batch is returnn_core.batch_dim, larger == size + 1, twin == size, "returnn" in sys.modules)
pickle.dump([returnn_core.Dim, returnn_core.CachedFile("a")], open("back", "wb"))
"""
    assert job("-c", without_alias).stdout.split() == ["True", "True", "True", "False"]
    assert b"returnn." not in Path("back").read_bytes()
    assert pickle.loads(Path("back").read_bytes())[0] is Dim


def test_the_version_passes_checks_for_a_least_date():
    import returnn

    assert [int(part) for part in returnn.__version__.split(".")] >= [1, 20260215, 233656]
    assert returnn.__long_version__.startswith(f"{returnn.__version__}+")


def test_old_module_names_are_the_new_modules():
    from returnn.datasets.basic import Vocabulary
    from returnn.GeneratingDataset import Vocabulary as OldVocabulary

    assert OldVocabulary is Vocabulary
    assert Vocabulary.create_vocab_from_labels(["a", "b"])._vocab == {"a": 0, "b": 1}
    for old, new in OLD_MODULES.items():
        assert importlib.import_module(old) is importlib.import_module(new)


@pytest.mark.parametrize("name", ["engine import Engine", "updater import Updater"])
def test_the_engines_classes_are_refused_by_name(name):
    with pytest.raises(ImportError, match=f"{name.split()[-1]}. Engines are plugins here"):
        exec(f"from returnn.torch.{name}")
