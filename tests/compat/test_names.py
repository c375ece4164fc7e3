"""The names that configs import, and the helpers behind them."""

import importlib
import io
import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import returnn_core
import returnn_core_datasets_hdf
from returnn_core import Config, Dim, UserError
from returnn_core.kit import global_config_ctx, start_log
from returnn_core_compat.names import MODULES

WITHOUT_TORCH = [module for module in MODULES if not module.startswith(("returnn.frontend", "returnn.torch"))]
WITHOUT_TORCH += ["returnn.torch.context"]
FRONTEND = {
    "frontend.tensor_array": "TensorArray",
    "frontend.decoder.transformer": "TransformerDecoder FeedForwardGated TransformerDecoderLayer make_norm FeedForward",
    "frontend.encoder.conformer": "ConformerConvSubsample ConformerEncoder ConformerEncoderLayer ConformerConvBlock "
    "ConformerPositionwiseFeedForward make_ff make_norm",
    "frontend.encoder.base": "ISeqDownsamplingEncoder",
    "frontend.state": "State",
    "frontend.attention": "RelPosSelfAttention dot_attention",
    "torch.frontend.bridge": "rf_module_to_pt_module wrapped_pt_module_to_rf_module pt_module_to_rf_module "
    "PTModuleAsRFModule",
}


def python(code):
    source = f"import sys, returnn_core_compat\nreturnn_core_compat.install()\n{code}"
    return subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)


def test_each_name_resolves_to_one_object_wherever_it_is_offered():
    found = {}
    for module in WITHOUT_TORCH:
        for name in MODULES[module]:
            value = getattr(importlib.import_module(module), name)
            if name not in ("get_run_ctx", "debug_shell"):  # RETURNN has two functions of each name.
                assert found.setdefault(name, value) is value, f"{module}.{name}"
    assert found["Dim"] is returnn_core.Dim
    assert found["SimpleHDFWriter"] is returnn_core_datasets_hdf.SimpleHDFWriter


def test_frontend_paths_lead_to_the_plugins_own_objects():
    import returnn.frontend as rf

    import returnn_core_frontend

    for path, names in FRONTEND.items():
        module = importlib.import_module(f"returnn.{path}")
        own = importlib.import_module("returnn_core_frontend." + path.partition("frontend.")[2])
        assert all(getattr(module, name) is getattr(own, name) for name in names.split()), path
    assert all(getattr(rf, name) is getattr(returnn_core_frontend, name) for name in returnn_core_frontend.__all__)
    assert rf.encoder.conformer is sys.modules["returnn.frontend.encoder.conformer"]


def test_all_but_the_step_functions_import_without_torch():
    modules = "; ".join(f"from {module} import *" for module in WITHOUT_TORCH)
    result = python(f"import returnn.frontend, returnn.torch.frontend; {modules}; print('torch' in sys.modules)")
    assert result.stdout == "False\n", result.stderr


def test_a_name_from_a_missing_plugin_says_how_to_install_that():
    result = python("sys.modules['returnn_core_cache'] = None\nfrom returnn.util.file_cache import FileCache")
    assert "returnn.util.file_cache.FileCache needs the plugin returnn-core-cache. Install it with" in result.stderr


def test_formatting_helpers_give_what_returnn_gives(tmp_path):
    from returnn.util.basic import hms, human_bytes_size, model_epoch_from_filename

    sizes = [819, 820, 1500, 10**6, 3 * 2**30, 2**52]
    assert list(map(human_bytes_size, sizes)) == ["819B", "0.8KB", "1.5KB", "1.0MB", "3.0GB", "4096.0TB"]
    assert (human_bytes_size(1000, factor=1000), human_bytes_size(123456, prec=2)) == ("1.0KB", "120.56KB")
    assert list(map(hms, [59.6, 3700, 90000])) == ["0:00:59", "1:01:40", "25:00:00"]
    (tmp_path / "best.pt").symlink_to("epoch.040.pt")
    names = ["a/epoch.012", "a/epoch.012.opt.pt", "a.3/last.pt", tmp_path / "best.pt", tmp_path / "best"]
    assert list(map(model_epoch_from_filename, names)) == [12, 12, None, 40, 40]


def test_pformat_is_python_source_with_whole_arrays():
    from returnn.util.pprint import pformat

    value = {"b": [np.float32(0.5), "ü"], "a": np.arange(2000, dtype="int16")}
    again = eval(pformat(value), {"numpy": np})
    assert (list(again), again["b"]) == (["b", "a"], [0.5, "ü"])
    np.testing.assert_array_equal(again["a"], value["a"], strict=True)


@given(st.integers(1, 2**70))
def test_next_power_of_two(n):
    from returnn.util.math import next_power_of_two

    assert next_power_of_two(n).bit_count() == 1
    assert n <= next_power_of_two(n) < 2 * n


def test_piecewise_linear():
    from returnn.util.math import PiecewiseLinear

    assert [pickle.loads(pickle.dumps(PiecewiseLinear({10: 3, 0: 1})))(x) for x in (-1, 5, 11)] == [1, 2, 3]
    assert PiecewiseLinear({0: 1, 10: 3}, kw_name="epoch", ignore_other_kwargs=True)(epoch=5, step=9) == 2
    strict = PiecewiseLinear({0: 1}, kw_name="epoch")
    for call in (lambda: strict(5), lambda: strict(epoch=5, step=9), strict):
        with pytest.raises(TypeError):
            call()


def test_numbers_dict_arithmetic_gives_what_returnn_gives():
    from returnn.util.basic import NumbersDict

    a, b = NumbersDict({"a": 1, "b": 4}), NumbersDict({"a": 2, "c": 4})
    assert ((a - b).dict, (a / b).dict) == ({"a": -1, "b": 4, "c": -4}, {"a": 0.5, "b": 4, "c": 0.25})
    assert ((1 + a).dict, NumbersDict.min([a, 2]).dict) == ({"a": 2, "b": 5}, {"a": 1, "b": 2})
    assert (NumbersDict.max([a, b]).max_value(), NumbersDict(3)["any"], a.get("c")) == (4, 3, None)
    assert (a == a.copy(), a == NumbersDict({"a": 1}), a == 1, bool(NumbersDict(0))) == (True, False, False, False)
    assert ((1 + a)["other"], NumbersDict.max([1, a])["other"], (-a).get("other"), (-a)["b"]) == (1, 1, None, -4)
    assert (a.any_compare(3, lambda x, y: x > y), a.any_compare(b, lambda x, y: x > y)) == (True, False)


def test_dims_of_generated_configs():
    from returnn.tf.util.data import FeatureDim, ImplicitDynSizeDim, ImplicitSparseDim, SpatialDim

    time, feature = SpatialDim("time"), FeatureDim("feature", 40)
    assert (time.kind, time.dimension, feature.kind, feature.size) == (Dim.Types.Spatial, None, Dim.Types.Feature, 40)
    assert len({ImplicitSparseDim(time), ImplicitSparseDim(time), ImplicitDynSizeDim(time)}) == 2


def test_log_streams_follow_the_verbosity_and_reach_the_file(tmp_path):
    from returnn.log import log

    start_log([str(tmp_path / "log")], verbosity=3)
    print("shown", "100%", file=pickle.loads(pickle.dumps(log)).v3)
    print("hidden", file=log.v4)
    assert ((tmp_path / "log").read_text(), log.verbose[3:5]) == ("shown 100%\n", [True, False])
    start_log()
    assert python("from returnn.log import log; print('a script', file=log.v5)").stdout == "a script\n"


def test_the_behavior_version_reaches_the_core_without_a_config():
    result = python(
        "from returnn.util.basic import BehaviorVersion as B\nfrom returnn_core.kit import behavior_version\n"
        "print(B.get()); B.set_min_behavior_version(21); print(behavior_version())\n"
        "B.set(23); print(behavior_version()); B.set(24)"
    )
    assert result.stdout.split() == ["0", "21", "23"]
    assert "already 23" in result.stderr


def test_the_config_sets_the_behavior_version():
    from returnn.util import BehaviorVersion

    with global_config_ctx(Config({"behavior_version": 20})):
        assert BehaviorVersion.get() == 20
        with pytest.raises(UserError, match="at least 21"):
            BehaviorVersion.set_min_behavior_version(21)


def test_better_exchook_shows_the_values_in_the_failing_line(monkeypatch):
    from returnn.util import better_exchook

    monkeypatch.setattr(sys, "excepthook", None)
    better_exchook.install()
    divisor, output = 0, io.StringIO()
    with pytest.raises(ZeroDivisionError) as caught:
        print(1 / divisor)
    sys.excepthook(caught.type, caught.value, caught.tb, file=output)
    assert "divisor = 0" in output.getvalue()
