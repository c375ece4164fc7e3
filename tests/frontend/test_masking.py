"""A sequence's result depends neither on the order of axes, nor on the padding, nor on the other sequences."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import returnn_core_frontend as rf
from frontend.helpers import assert_same, sized
from returnn_core import Dim, single_step_dim
from returnn_core_frontend.decoder.transformer import FeedForwardGated, TransformerDecoder
from returnn_core_frontend.encoder.conformer import ConformerConvSubsample, ConformerEncoder

F, M, V = Dim(4, name="feature"), Dim(8, name="model"), Dim(5, name="vocab")
HEADS = {"key_dim_total": M, "value_dim_total": M, "num_heads": 2}
LENGTHS = st.lists(st.integers(1, 7), min_size=2, max_size=3)


def recurrent(cls):
    def call(x, time):
        lstm = cls(F, M)
        out, state = lstm(x, state=lstm.default_initial_state(batch_dims=x.remaining_dims([time, F])), spatial_dim=time)
        return out + state.c

    return call


def conformer(x, time):
    subsample = ConformerConvSubsample(F, out_dims=[2], filter_sizes=[3], strides=[2], pool_sizes=[2])
    return ConformerEncoder(F, M, num_layers=1, num_heads=2, input_layer=subsample)(x, in_spatial_dim=time)


OPERATIONS = {
    **{mode: lambda x, t, mode=mode: rf.reduce(x, mode=mode, axis=t) for mode in ("sum", "min", "mean", "argmax")},
    "logmeanexp": lambda x, t: rf.reduce_logmeanexp(x, axis=[t, F]),
    "softmax": lambda x, t: rf.softmax(x, axis=t),
    "normalize": lambda x, t: rf.normalize(x, axis=[F, t]),
    "matmul": lambda x, t: rf.matmul(x, x, reduce=t),
    "top_k": lambda x, t: rf.top_k(x, axis=[t, F], k=3)[0],
    "concat": lambda x, t: rf.concat((x, t), (-x, t)),
    "pad": lambda x, t: rf.pad(x, axes=[t], padding=[(1, 2)], value=3.0)[0],
    "replicate": lambda x, t: rf.pad(x, axes=[t], padding=[(1, 2)], mode="replicate")[0],
    "last two": lambda x, t: rf.slice(x, axis=t, start=-2),
    "reverse": lambda x, t: rf.reverse_sequence(x, axis=t),
    "window": lambda x, t: rf.window(x, spatial_dim=t, window_dim=V, stride=2),
    "pool": lambda x, t: rf.max_pool1d(x, pool_size=3, strides=2, padding="same", in_spatial_dim=t),
    "conv": lambda x, t: rf.Conv1d(F, M, 4, padding="same", strides=3)(x, in_spatial_dim=t),
    "lstm": recurrent(rf.LSTM),
    "zoneout": recurrent(rf.ZoneoutLSTM),
    "self-attention": lambda x, t: rf.SelfAttention(F, M, **HEADS)(x, axis=t),
    "relative": lambda x, t: rf.RelPosSelfAttention(F, M, **HEADS)(x, axis=t),
    "causal": lambda x, t: rf.RotaryPosCausalSelfAttention(F, M, **HEADS)(x, t)[0],
    "conformer": conformer,
}


def run(name, raw, lengths, order):
    batch = Dim(len(lengths), name="batch")
    time = sized(lengths, batch)
    x = rf.convert_to_tensor(raw, dims=[batch, time, F]).copy_masked(torch.nan).copy_transpose(order)
    rf.set_random_seed(1)
    result = OPERATIONS[name](x, time)
    result = result[0] if isinstance(result, tuple) else result
    others = sorted(result.remaining_dims(batch), key=lambda dim: dim.dimension or 0)
    lengths = others[0].dyn_size.tolist() if others and others[0].is_dynamic() else [None] * len(lengths)
    rows = result.copy_compatible_to_dims_raw([batch, *others])
    return [row if length is None else row[:length] for row, length in zip(rows, lengths, strict=True)]


@pytest.mark.parametrize("name", OPERATIONS)
@settings(max_examples=10)
@given(LENGTHS, st.permutations(range(3)))
def test_a_sequence_gives_the_same_alone_as_in_a_batch_padded_with_nan(name, lengths, order):
    raw = torch.randn(len(lengths), max(lengths), 4, generator=torch.Generator().manual_seed(1))
    for number, row in enumerate(run(name, raw, lengths, order)):
        (alone,) = run(name, raw[number, None, : lengths[number]], [lengths[number]], range(3))
        torch.testing.assert_close(row, alone, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("lengths", [[4, 4], [4, 2]])
def test_mixed_precision_gives_about_the_same(name, lengths):
    raw = torch.randn(2, 4, 4, generator=torch.Generator().manual_seed(1))
    with torch.autocast("cpu", torch.bfloat16):
        mixed = run(name, raw, lengths, range(3))
    torch.testing.assert_close(mixed, run(name, raw, lengths, range(3)), atol=0.1, rtol=0.05, check_dtype=False)


def test_a_mask_value_beyond_half_precision_is_infinite():
    batch = Dim(2)
    x = rf.ones([batch, sized([2, 1], batch)], dtype="float16")
    assert x.copy_masked(-1e30).raw_tensor.tolist() == [[1, 1], [1, -torch.inf]]


@pytest.mark.parametrize(
    "options",
    [{}, {"pos_enc": None, "ff": FeedForwardGated, "layer_opts": {"self_att": rf.RotaryPosCausalSelfAttention}}],
)
@settings(max_examples=8)
@given(LENGTHS, st.booleans())
def test_decoding_in_steps_or_after_a_prompt_equals_the_whole_sequence(options, lengths, in_one_piece):
    rf.set_random_seed(1)
    batch, rest = Dim(len(lengths), name="batch"), Dim(3, name="rest")
    prompt, frames = sized([length - 1 for length in lengths], batch), sized(lengths[::-1], batch)
    decoder = TransformerDecoder(F, V, M, num_layers=2, num_heads=2, ff_dim=6, **options)
    encoder = decoder.transform_encoder(rf.random_normal([batch, frames, F]).copy_masked(torch.nan), axis=frames)
    first, second = (rf.random_uniform([batch, dim], sparse_dim=V) for dim in (prompt, rest))
    labels, total = rf.concat((first, prompt), (second, rest))
    start = decoder.default_initial_state(batch_dims=[batch])
    whole, _ = decoder(labels, spatial_dim=total, state=start, encoder=encoder)

    def in_steps(source, dim, state):
        steps = []
        for label in rf.unstack(source, axis=dim):
            logits, state = decoder(label, spatial_dim=single_step_dim, state=state, encoder=encoder)
            steps.append(logits)
        return rf.stack(steps, out_dim=dim)[0]

    assert_same(in_steps(labels, total, start), whole)
    head, state = decoder(first, spatial_dim=prompt, state=start, encoder=encoder)
    tail = (
        decoder(second, spatial_dim=rest, state=state, encoder=encoder)[0]
        if in_one_piece
        else in_steps(second, rest, state)
    )
    assert_same(rf.concat((head, prompt), (tail, rest))[0], whole)


@given(
    st.lists(st.integers(0, 3), min_size=6, max_size=6),
    st.permutations(range(3)),
    st.sampled_from(["BHT", "TBH", "HT", "TH", "T"]),
)
def test_packing_is_row_major_in_the_order_of_dims_and_can_be_undone(lengths, order, letters):
    batch, hyps = Dim(2, name="batch"), Dim(3, name="hyps")
    time = sized([lengths[:3], lengths[3:]], batch, hyps)
    named = {"B": batch, "H": hyps, "T": time}
    dims = [named[letter] for letter in letters]
    labels = rf.range_over_merged_dims([batch, hyps, time]) + 1
    packed, packed_dim = rf.pack_padded(labels.copy_transpose(order), dims=dims)
    rest = labels.remaining_dims(dims)
    expected = labels.copy_masked(0).copy_compatible_to_dims_raw([*rest, *dims]).flatten().tolist()
    assert [x for x in packed.copy_transpose([*rest, packed_dim]).raw_tensor.flatten() if x] == [
        x for x in expected if x
    ]
    assert (packed_dim.dyn_size_ext.dims_set, int(packed_dim.dyn_size.sum())) == (set(rest), sum(lengths))
    assert_same(rf.pad_packed(packed, in_dim=packed_dim, dims=dims), labels)


def test_dims_that_a_config_keeps_get_the_sizes_of_each_batch():
    batch, time, renamed, packed = Dim(2), Dim(None), Dim(None), Dim(None)
    for lengths in ([3, 1], [1, 2]):
        rf.init_forward_step_run_ctx()
        time.dyn_size_ext = sized(lengths, batch).dyn_size_ext
        x, _ = rf.replace_dim(rf.ones([batch, time]), in_dim=time, out_dim=renamed)
        rf.pack_padded(x, dims=[batch, renamed], out_dim=packed)
        assert (renamed.dyn_size.tolist(), packed.get_dim_value()) == (lengths, sum(lengths))


@pytest.mark.parametrize("kept_first", [False, True])
def test_a_kept_dim_that_is_declared_the_same_as_a_result_follows_each_batch(kept_first):
    batch, kept = Dim(2), Dim(None)
    for lengths in ([3, 1], [1, 2], [4, 4]):
        rf.init_forward_step_run_ctx()
        own = sized(lengths, batch) + 1
        kept.declare_same_as(own) if kept_first else own.declare_same_as(kept)
        assert kept == own and kept.dyn_size.tolist() == own.dyn_size.tolist() == [n + 1 for n in lengths]
    kept.reset_sizes()
    assert kept != own and kept.dyn_size is None and own.dyn_size.tolist() == [5, 5]


def test_a_dim_with_sizes_can_be_declared_anew_in_any_number_of_steps():
    batch = Dim(2)
    kept = sized([1, 1], batch)
    for length in range(1500):
        kept.declare_same_as(sized([length, 1], batch))
    assert kept.dyn_size.tolist() == [1499, 1]


def test_a_beam_whose_hypotheses_advance_at_their_own_pace_keeps_each_ones_state():
    rf.set_random_seed(1)
    batch, beam, decoder = Dim(1), Dim(3), TransformerDecoder(None, V, M, num_layers=2, num_heads=2)
    start, histories = decoder.default_initial_state(batch_dims=[batch, beam]), [[0]] * 3
    current = decoder(rf.zeros([batch, beam], sparse_dim=V), spatial_dim=single_step_dim, state=start)
    for _ in range(6):
        origin = rf.random_uniform([batch, Dim(3)], sparse_dim=beam)
        current, beam = rf.nested.gather_nested(current, indices=origin), origin.dims[1]
        label = rf.random_uniform([batch, beam], sparse_dim=V)
        pairs = zip(origin.raw_tensor[0].tolist(), label.raw_tensor[0].tolist(), strict=True)
        histories = [histories[old] + ([new] if new > 1 else []) for old, new in pairs]
        where = {"mask": label > 1, "dims": [batch, beam]}
        (label, state), packed, dim_map = rf.nested.masked_select_nested((label, current[1]), **where)
        new = decoder(label, spatial_dim=single_step_dim, state=state)
        current = rf.nested.masked_scatter_nested(new, current, in_dim=packed, masked_select_dim_map=dim_map, **where)
    for history, logits in zip(histories, current[0].copy_transpose([batch, beam, V]).raw_tensor[0], strict=True):
        labels = rf.convert_to_tensor(torch.tensor(history), sparse_dim=V)
        whole, _ = decoder(labels, spatial_dim=labels.dims[0], state=decoder.default_initial_state(batch_dims=[]))
        torch.testing.assert_close(logits, whole.raw_tensor[-1])
