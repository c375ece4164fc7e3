import torch

import returnn_core_frontend as rf
from returnn_core import Dim
from returnn_core_frontend.decoder.transformer import TransformerDecoder
from returnn_core_frontend.encoder.conformer import ConformerEncoder, ConformerEncoderLayer
from returnn_core_frontend.encoder.e_branchformer import EBranchformerLayer
from returnn_core_frontend.encoder.transformer import TransformerEncoder

B, F, M, V = Dim(3, name="batch"), Dim(4, name="feature"), Dim(8, name="model"), Dim(5, name="vocab")


def sized(lengths, *over):
    return Dim(rf.convert_to_tensor(torch.tensor(lengths, dtype=torch.int32), dims=over), name="time")


def assert_same(actual, expected):
    """Equal outside of the padding, in whatever order of axes."""
    actual = actual.copy_transpose(expected.dims)
    torch.testing.assert_close(
        actual.copy_masked(0).raw_tensor, expected.copy_masked(0).raw_tensor, atol=1e-4, rtol=1e-4
    )


# Dropout over the features draws the same masks for any storage. That of attention, and of whole frames, does not.
LAYERS = {"num_layers": 2, "num_heads": 2, "att_dropout": 0.0}


class Encoder(rf.Module):
    def __init__(self, layer):
        self.encoder = ConformerEncoder(F, M, input_layer=None, encoder_layer=layer, **LAYERS)

    def __call__(self, x, time):
        return self.encoder(x, in_spatial_dim=time)[0]


class Transformer(rf.Module):
    def __init__(self):
        self.encoder = TransformerEncoder(F, M, input_embedding=rf.Linear, input_dropout=0.0, **LAYERS)
        self.decoder = TransformerDecoder(M, V, M, input_dropout=0.0, **LAYERS)

    def __call__(self, x, time):
        encoder = self.decoder.transform_encoder(self.encoder(x, spatial_dim=time), axis=time)
        batch, labels = x.dims[0], time.ceildiv_right(2)
        state = self.decoder.default_initial_state(batch_dims=[batch])
        source = rf.random_uniform([batch, labels], sparse_dim=V)
        return self.decoder(source, spatial_dim=labels, state=state, encoder=encoder)[0]


MODELS = {
    "conformer": lambda: Encoder(rf.build_dict(ConformerEncoderLayer, conv_kernel_size=4)),
    "e-branchformer": lambda: Encoder(rf.build_dict(EBranchformerLayer, cgmlp_conv_kernel=5)),
    "transformer": Transformer,
}


def step(model, lengths, train_flag=True):
    """The loss, the gradients and the buffers after a seeded step."""
    torch.manual_seed(1)
    rf.init_train_step_run_ctx(train_flag=train_flag)
    batch, view = Dim(len(lengths), name="batch"), model.to_torch_module()
    time = sized(lengths, batch)
    rf.sin(model(rf.random_normal([batch, time, F]), time)).mark_as_loss("loss", use_normalized_loss=True)
    loss = rf.get_run_ctx().total_loss().raw_tensor
    return loss, torch.autograd.grad(loss, list(view.parameters())), [raw.clone() for raw in view.buffers()]


def outcome(make_model, lengths):
    rf.set_random_seed(1)
    return step(make_model(), lengths)
