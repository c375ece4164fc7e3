"""Prints the CPU seconds per training step of a small Conformer with CTC: forward, backward and AdamW.

It imports only `returnn.*` names, so it runs with either program. The argument is the number of timed steps.
"""

import sys
import time

import returnn.frontend as rf
import torch
from returnn.frontend.encoder.conformer import ConformerConvSubsample, ConformerEncoder
from returnn.tensor import Dim, Tensor
from returnn.torch.frontend.bridge import rf_module_to_pt_module
from returnn.util.basic import BehaviorVersion

WARM_UP = 3


def random_batch(feature_dim: Dim, vocab_dim: Dim) -> tuple[Tensor, Dim, Tensor, Dim]:
    """Eight sequences of up to 200 frames and 12 labels, with new dims as in a real step."""
    batch_dim = Dim(8, name="batch")
    frame_dim = Dim(rf.convert_to_tensor(torch.arange(200, 120, -10, dtype=torch.int32), dims=[batch_dim]))
    label_dim = Dim(rf.convert_to_tensor(torch.arange(12, 4, -1, dtype=torch.int32), dims=[batch_dim]))
    features = rf.random_normal([batch_dim, frame_dim, feature_dim], feature_dim=feature_dim)
    labels = rf.random_uniform([batch_dim, label_dim], minval=1, maxval=50, dtype="int32", sparse_dim=vocab_dim)
    return features, frame_dim, labels, label_dim


def main(steps: int) -> None:
    BehaviorVersion.set(24)
    rf.select_backend_torch()
    rf.set_random_seed(1)
    feature_dim, vocab_dim, model_dim = Dim(40, name="feature"), Dim(50, name="vocab"), Dim(64, name="model")
    subsample = ConformerConvSubsample(
        feature_dim,
        out_dims=[Dim(8), Dim(16)],
        filter_sizes=[(3, 3), (3, 3)],
        pool_sizes=[(1, 2)],
        strides=[(2, 1), (2, 1)],
    )
    encoder = ConformerEncoder(feature_dim, model_dim, input_layer=subsample, num_layers=4, conv_kernel_size=15)
    output = rf.Linear(model_dim, vocab_dim)
    optimizer = torch.optim.AdamW(rf_module_to_pt_module(rf.ModuleList(encoder, output)).parameters(), lr=1e-4)
    began = 0.0
    for step in range(WARM_UP + steps):
        if step == WARM_UP:
            began = time.process_time()
        rf.init_train_step_run_ctx(train_flag=True, step=step)
        features, frame_dim, labels, label_dim = random_batch(feature_dim, vocab_dim)
        encoded, frame_dim = encoder(features, in_spatial_dim=frame_dim)
        loss = rf.ctc_loss(
            logits=output(encoded),
            targets=labels,
            input_spatial_dim=frame_dim,
            targets_spatial_dim=label_dim,
            blank_index=0,
            use_native_op=False,  # torch's own kernel, so that nothing has to be compiled.
        )
        optimizer.zero_grad()
        loss.raw_tensor.sum().backward()
        optimizer.step()
    print((time.process_time() - began) / steps)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 30)
