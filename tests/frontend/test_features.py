"""What the recorded cases cannot show: random draws, state, errors and several ranks."""

import copy
import itertools
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import returnn_core_frontend as rf
from frontend.helpers import B, F, M, V, assert_same, sized
from returnn_core import Dim, UserError, get_global_config, single_step_dim
from returnn_core.kit import run_context_ctx
from returnn_core_frontend import attention

MANY = Dim(4000, name="many")
CHANGES = {
    "append": lambda items, new, a, b: items.append(new),
    "extend": lambda items, new, a, b: items.extend([new]),
    "slice": lambda items, new, a, b: items[a:b],
    "reverse": lambda items, new, a, b: items[::-1],
    "assign": lambda items, new, a, b: items.__setitem__(a % len(items), new) if len(items) else None,
    "assign a slice": lambda items, new, a, b: items.__setitem__(slice(a, b), [new]),
    "delete": lambda items, new, a, b: items.__delitem__(slice(a, b)),
}


@pytest.mark.parametrize("cls", [rf.ModuleList, rf.Sequential, rf.ParameterList])
@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from(sorted(CHANGES)), st.integers(-3, 4), st.integers(-3, 4)), max_size=5))
def test_containers_change_as_lists_do_and_stay_numbered_by_position(cls, changes):
    make = (lambda: rf.Parameter([F])) if cls is rf.ParameterList else (lambda: rf.RMSNorm(F))
    plain = [make() for _ in range(3)]
    container = cls(plain)
    for name, a, b in changes:
        new = make()
        results = [CHANGES[name](items, new, a, b) for items in (plain, container)]
        if name in ("slice", "reverse"):
            plain, container = results
    assert type(container) is cls and list(map(id, container)) == list(map(id, plain))
    keys = [key.split(".")[0] for key in container.to_torch_module().state_dict()]
    assert keys == [str(position) for position in range(len(plain))]


def test_names_from_a_dict_survive_changes():
    layers = rf.ModuleList({"first": rf.relu, "second": rf.tanh, "third": rf.exp}).append(rf.log)
    del layers["first"]
    assert (layers.keys(), layers[1:].keys()) == (["second", "third", "2"], ["third", "1"])


def test_a_function_as_a_module_takes_attributes():
    module = rf.build_from_dict({"class": "rf.Functional", "func": abs, "attribs": {"out_dim": F}})
    assert (module.out_dim, module(-2)) == (F, 2)


def test_a_class_is_found_by_the_module_that_defines_it_in_returnn():
    assert rf.resolve_name("returnn.frontend.normalization.RMSNorm") is rf.RMSNorm


class Doubling(rf.Functional):
    def __call__(self, x):
        return 2 * super().__call__(x)


def add_one(module, args, kwargs, result):
    return result + 1


def test_a_hook_runs_once_for_its_own_module_and_its_copies_until_it_is_removed():
    base, module, other = rf.Functional(abs), Doubling(abs), Doubling(abs)
    base.register_forward_hook(add_one)
    handle = module.register_forward_hook(add_one)
    copies = copy.deepcopy(module), pickle.loads(pickle.dumps(module))
    assert [each(-5) for each in (base, module, other)] == [6, 11, 10]
    handle.remove()
    assert [each(-5) for each in (module, *copies)] == [10, 11, 11]


class Scaled(rf.Module):
    def assign(self, parameter):
        self.half = rf.Parameter(parameter / 2)

    def __call__(self):
        return self.half * 2


def test_parametrizations_come_and_go():
    linear = rf.Linear(F, M)
    weight = linear.weight
    rf.register_parametrization(linear, "weight", rf.exp)
    assert rf.is_parametrized(linear, "weight") and not rf.is_parametrized(linear, "bias")
    assert dict(linear.named_parameters())["weight"] is weight
    assert_same(linear.weight, rf.exp(weight))
    for name, parametrization in (("weight", rf.exp), ("bias", rf.LayerNorm(M))):
        with pytest.raises(ValueError, match=r"parametrization already|not be trained"):
            rf.register_parametrization(linear, name, parametrization)
    assert rf.remove_parametrization(linear, "weight").weight is weight

    rf.register_parametrization(linear, "weight", Scaled(), keep_existing_param=False)
    assert list(linear.to_torch_module().state_dict()) == ["bias", "weight.half"]
    assert_same(rf.remove_parametrization(linear, "weight").weight, weight)
    assert linear.weight is not weight and linear.weight.raw_tensor.requires_grad


def test_deep_copies_can_share_their_parameters():
    linear = rf.Linear(F, M)
    with rf.set_parameter_copy_behavior_ctx("share"):
        shared = copy.deepcopy(linear)
    assert shared is not linear and shared.weight is linear.weight is not copy.deepcopy(linear).weight


def test_a_copy_keeps_its_values_and_positions_can_be_assigned():
    parameter, two = rf.Parameter([F]), Dim(2)
    before = rf.copy(parameter)
    parameter.assign_key(F, rf.convert_to_tensor([3, 1], dims=[two]), two, rf.range_over_dim(two) + 1)
    assert (before.raw_tensor.tolist(), parameter.raw_tensor.tolist()) == ([0, 0, 0, 0], [0, 2, 0, 1])


def test_a_train_flag_can_hold_for_some_functions_alone():
    rf.init_train_step_run_ctx(train_flag=False)
    context, x, norm = rf.get_run_ctx(), rf.ones([B, F]), rf.BatchNorm(F)
    with context.train_flag_ctx(True, func=[rf.dropout]), context.train_flag_ctx(False):
        assert not context.train_flag and not rf.dropout(x, 1.0).raw_tensor.any()
        assert norm(x).raw_tensor.all()  # The batch's own mean would give zeros.
    assert rf.dropout(x, 1.0) is x
    with pytest.raises(TypeError, match="func='dropout'"), context.train_flag_ctx(True, func="dropout"):
        pass


def test_a_loss_gives_the_same_norm_factor_each_time():
    loss = rf.Loss(rf.ones([B, sized([3, 1, 2], B)]), "ones", scale=2.0)
    assert loss.get_inv_norm_factor() is loss.get_inv_norm_factor()
    assert (loss.get_inv_norm_factor().raw_tensor, loss.get_scaled_reduced_loss().raw_tensor) == (6, 12)


def test_the_numpy_backend_makes_arrays():
    rf.select_backend("numpy")
    try:
        made = [rf.zeros([F]), rf.range_over_dim(F), rf.convert_to_tensor(1), rf.random_normal([F])]
    finally:
        rf.select_backend("torch")
    assert all(isinstance(x.raw_tensor, np.ndarray) for x in made) and torch.is_tensor(rf.zeros([F]).raw_tensor)
    assert (made[0] + made[1] + made[2]).raw_tensor.tolist() == [1, 2, 3, 4]


def test_draws_follow_their_distributions():
    rf.set_random_seed(1)
    probs = rf.convert_to_tensor(torch.tensor([1.0, 0, 3, 4]), dims=[F])
    drawn = rf.random_choice_with_replacement([MANY], probs=probs, axis=F).raw_tensor
    assert (drawn.bincount() / 4000).tolist() == pytest.approx([1 / 8, 0, 3 / 8, 1 / 2], abs=0.02)
    cut = rf.random([MANY], distribution="truncated_normal", mean=10.0, stddev=2.0).raw_tensor
    assert [cut.min(), cut.mean(), cut.std(), cut.max()] == pytest.approx([6, 10, 2 * 0.88, 14], abs=0.1)
    bounded = rf.random([MANY], distribution="uniform", bound=2.0).raw_tensor
    assert [bounded.min(), bounded.max()] == pytest.approx([-2, 2], abs=0.01)


def test_random_masks_cover_one_span_within_each_sequence():
    rf.set_random_seed(1)
    time = sized([9, 4] * 2000, MANY)
    options = {"min_num": 1, "max_num": 1, "max_dims": 3, "mask_value": 1.0}
    masked = rf.audio.random_mask(rf.zeros([MANY, time, F]), mask_axis=time, broadcast_axis=F, **options)
    widths = rf.reduce_sum(masked, axis=time).raw_tensor
    assert set(widths.flatten().tolist()) == {1, 2, 3} and (widths == widths[:, :1]).all()


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_log_mel_features_have_the_dtype_of_the_samples(dtype):
    features, _ = rf.audio.log_mel_filterbank_from_raw(rf.ones([MANY], dtype=dtype), in_spatial_dim=MANY, out_dim=M)
    assert features.dtype == dtype


@pytest.mark.parametrize("label_loop", [True, False])
@settings(max_examples=15)
@given(st.lists(st.integers(0, 1), max_size=3), st.integers(1, 5))
def test_the_best_ctc_path_is_the_best_of_all_that_spell_the_targets(label_loop, labels, frames):
    rf.set_random_seed(frames)
    time, axis = Dim(frames), Dim(len(labels))
    logits = rf.random_normal([time, B], feature_dim=B)
    targets = rf.convert_to_tensor(torch.tensor(labels, dtype=torch.int32), dims=[axis])
    found = rf.ctc_best_path(
        logits=logits,
        targets=targets,
        input_spatial_dim=time,
        targets_spatial_dim=axis,
        blank_index=2,
        label_loop=label_loop,
    )

    def spelt(path):
        return [label for label in ([key for key, _ in itertools.groupby(path)] if label_loop else path) if label != 2]

    paths = [list(path) for path in itertools.product(range(3), repeat=frames) if spelt(path) == labels]
    best = max(paths, key=lambda path: logits.raw_tensor[range(frames), path].sum(), default=[2] * frames)
    assert found.raw_tensor.tolist() == best


def test_durations_leave_out_padding_and_check_given_dims(caplog):
    time = sized([5, 2, 0], B)
    path = rf.convert_to_tensor(torch.tensor([[1, 1, 0, 1, 2], [0, 2, 1, 0, 1], [1] * 5]), dims=[B, time])
    given = {"path": path, "path_spatial_dim": time, "blank_index": 0}
    counts, dim = rf.ctc_durations_from_path(**given, targets_spatial_dim=sized([3, 1, 0], B))
    assert dim.dyn_size.tolist() == [7, 3, 1]
    assert counts.raw_tensor.tolist() == [[0, 2, 1, 1, 0, 1, 0], [1, 1, 0, 0, 0, 0, 0], [0] * 7]
    with pytest.raises(UserError, match=r"the path gives \[3, 1, 0\]"):
        rf.ctc_durations_from_path(**given, targets_spatial_dim=sized([2, 1, 0], B))
    rf.ctc_durations_from_path(**given, targets_spatial_dim=sized([2, 1, 0], B), stop_on_failed_check=False)
    assert "the path gives" in caplog.text


def test_relative_causal_attention_gives_the_same_in_steps_and_after_a_prompt():
    module = rf.RelPosCausalSelfAttention(F, V, key_dim_total=M, value_dim_total=M, num_heads=2)
    prompt, rest = sized([3, 1, 2], B), Dim(2)
    head, tail = rf.random_normal([B, prompt, F]), rf.random_normal([B, rest, F])
    whole, total = rf.concat((head, prompt), (tail, rest))
    first, state = module(head, axis=prompt)
    in_one_piece, steps = module(tail, axis=rest, state=state)[0], []
    for frame in rf.unstack(tail, axis=rest):
        out, state = module(frame, axis=single_step_dim, state=state)
        steps.append(out)
    for second in (in_one_piece, rf.stack(steps, out_dim=rest)[0]):
        assert_same(rf.concat((first, prompt), (second, rest))[0], module(whole, axis=total)[0])


def test_the_pieces_of_attention():
    queries = Dim(2)
    shifted = attention.relative_shift(rf.range_over_merged_dims([queries, V]), queries, V, F)
    assert shifted.copy_compatible_to_dims_raw([queries, F]).tolist() == [[1, 2, 3, 4], [5, 6, 7, 8]]
    quarter_and_half_turn = rf.convert_to_tensor(torch.tensor([1.0, 0, 0, -1]), dims=[F])
    turned = attention.apply_rope(rf.range_over_dim(F, dtype="float32") + 1, quarter_and_half_turn, F)
    assert turned.raw_tensor.tolist() == [-2, 1, -3, -4]
    assert not attention.att_dropout_broadcast_default()
    get_global_config().set("rf_dropout_broadcast", True)
    assert attention.att_dropout_broadcast_default()


def test_a_transposed_convolution_with_gaps_and_a_curve_of_one_point():
    conv, time = rf.TransposedConv1d(F, M, 2, padding="valid", strides=3), sized([2, 1, 2], B)
    out, dim = conv(rf.ones([B, time, F]), in_spatial_dim=time)
    assert dim.dyn_size.tolist() == [6, 3, 6] and out.raw_tensor[0, 0].bool().tolist() == [True, True, False] * 2
    assert rf.PiecewiseLinear({1: 2.0})(rf.range_over_dim(B)).raw_tensor.tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rf.random([F], distribution="normal", maxval=1), "'normal' has no maxval"),
        (lambda: rf.random_choice_with_replacement([M], probs=rf.ones([B, F]), axis=F), "List them there"),
        (
            lambda: rf.scatter_logmeanexp(rf.ones([F]), indices=rf.range_over_dim(F), indices_dim=F, fill_value=0),
            "-inf",
        ),
        (lambda: rf.search_sorted(rf.ones([B, F]), rf.ones([M]), axis=F), "all of the other dims"),
        (lambda: rf.GroupNorm(V, num_groups=2), "2 groups"),
        (lambda: rf.TransposedConv1d(F, M, 2, padding="same"), "padding='same'"),
        (lambda: rf.PiecewiseLinear({}), "no points"),
        (lambda: rf.select_backend("tf"), "no backend 'tf'"),
        (lambda: rf.gradient(rf.ones([F]), rf.ones([F])), "needs a scalar"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises(UserError, match=message):
        call()


def test_a_module_s_initial_state_holds_those_of_its_children():
    layer = rf.Module()
    layer.linear = rf.Linear(F, F)
    assert layer.default_initial_state(batch_dims=[B]) is None
    layer.blocks = rf.Sequential(rf.Linear(F, F), rf.LSTM(F, M))
    state = layer.default_initial_state(batch_dims=[B])
    assert (list(state), list(state.blocks), state.blocks["1"].h.dims) == (["blocks"], ["1"], (B, M))


@pytest.mark.parametrize(("step", "value"), [(0, 1), (15, 2), (30, 3)])
def test_a_stepwise_scheduler_follows_the_global_step(step, value):
    scheduler = rf.PiecewiseLinearStepwiseScheduler({10: 1.0, 20: 3.0})
    with run_context_ctx(rf.RunCtx(stage="train_step", step=step)):
        assert scheduler().raw_tensor.item() == value


@pytest.mark.parametrize("mode", ["sum", "logmeanexp", "argmax"])
def test_scatter_leaves_the_features_last(mode):
    indices = rf.zeros([B, M], sparse_dim=V)
    assert rf.scatter(rf.ones([B, M, F]), indices=indices, indices_dim=M, mode=mode).dims == (B, V, F)


def test_positions_in_merged_dims_index_those_dims():
    values = rf.random_normal([B, F])
    assert_same(rf.gather(rf.merge_dims(values, dims=[B, F])[0], indices=rf.range_over_merged_dims([B, F])), values)
    assert rf.range_over_merged_dims([B]).sparse_dim == B
