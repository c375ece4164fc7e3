"""Prints the CPU seconds per step of a tiny Transformer decoder, where the overhead per operation dominates.

It imports only `returnn.*` names, so it runs with either program. The argument is the number of timed sentences.
"""

import sys
import time

import returnn.frontend as rf
import torch
from returnn.frontend.decoder.transformer import TransformerDecoder
from returnn.tensor import Dim, single_step_dim
from returnn.util.basic import BehaviorVersion

LABELS = 20


def decode(decoder: TransformerDecoder, encoder: rf.State, batch_dims: list[Dim]) -> None:
    state = decoder.default_initial_state(batch_dims=batch_dims)
    label = rf.zeros(batch_dims, dtype="int32", sparse_dim=decoder.vocab_dim)
    for _ in range(LABELS):
        logits, state = decoder(label, spatial_dim=single_step_dim, state=state, encoder=encoder)
        label = rf.reduce_argmax(rf.log_softmax(logits, axis=decoder.vocab_dim), axis=decoder.vocab_dim)


@torch.no_grad()
def main(sentences: int) -> None:
    BehaviorVersion.set(24)
    rf.select_backend_torch()
    rf.set_random_seed(1)
    rf.init_forward_step_run_ctx()
    batch_dims, model_dim = [Dim(2, name="batch"), Dim(4, name="beam")], Dim(32, name="model")
    frame_dim = Dim(rf.convert_to_tensor(torch.tensor([30, 21], dtype=torch.int32), dims=batch_dims[:1]))
    decoder = TransformerDecoder(model_dim, Dim(50, name="vocab"), model_dim, num_layers=2, num_heads=4)
    encoder = decoder.transform_encoder(rf.random_normal([batch_dims[0], frame_dim, model_dim]), axis=frame_dim)
    decode(decoder, encoder, batch_dims)
    began = time.process_time()
    for _ in range(sentences):
        decode(decoder, encoder, batch_dims)
    print((time.process_time() - began) / (sentences * LABELS))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 20)
