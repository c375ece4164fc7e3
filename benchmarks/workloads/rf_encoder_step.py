"""The CPU time of a Conformer's training step with CTC and AdamW: padded, packed or compiled."""

import statistics
import time
from typing import Any

import torch

from benchmarks.workloads import job

_WARM_UP = 3
_SEQUENCES = 8


def main(layers: int, size: int, longest: int, count: int, scale: float, way: str = "eager", **_: Any) -> None:
    """The lengths fall evenly from about `longest` to 12% of that, so 44% of a batch are padding."""
    job.provide_returnn_names()
    import returnn.frontend as rf
    from returnn.config import Config, set_global_config
    from returnn.frontend.encoder.conformer import ConformerEncoder
    from returnn.tensor import Dim
    from returnn.torch.frontend import bridge
    from returnn.util.basic import BehaviorVersion

    set_global_config(Config({"packed_tensors": way == "packed"}))
    BehaviorVersion.set(29)
    rf.select_backend_torch()
    rf.set_random_seed(1)
    feature_dim, vocab_dim, model_dim = Dim(80, name="feature"), Dim(50, name="vocab"), Dim(size, name="model")
    encoder = ConformerEncoder(feature_dim, model_dim, input_layer=None, num_layers=layers, conv_kernel_size=15)
    output = rf.Linear(model_dim, vocab_dim)
    model = bridge.rf_module_to_pt_module(rf.ModuleList(encoder, output))
    if way == "compiled":
        bridge.compile_layers(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    seconds = []
    for step in range(_WARM_UP + max(1, round(count * scale))):
        rf.init_train_step_run_ctx(train_flag=True, step=step)
        batch_dim = Dim(_SEQUENCES, name="batch")
        lengths = (torch.linspace(1, 0.12, _SEQUENCES) * (longest + step % 5)).int()  # Shapes vary, as real ones do.
        frame_dim, label_dim = (Dim(rf.convert_to_tensor(sizes, dims=[batch_dim])) for sizes in (lengths, lengths // 3))
        features = rf.random_normal([batch_dim, frame_dim, feature_dim], feature_dim=feature_dim)
        labels = rf.random_uniform([batch_dim, label_dim], minval=1, maxval=50, dtype="int32", sparse_dim=vocab_dim)
        began = time.process_time()
        loss = rf.ctc_loss(
            logits=output(encoder(features, in_spatial_dim=frame_dim)[0]),
            targets=labels,
            input_spatial_dim=frame_dim,
            targets_spatial_dim=label_dim,
            blank_index=0,
            use_native_op=False,  # torch's own kernel, so that RETURNN has nothing to compile.
        )
        optimizer.zero_grad()
        loss.raw_tensor.sum().backward()
        optimizer.step()
        seconds.append(time.process_time() - began)
    job.report(step=statistics.median(seconds[_WARM_UP:]), first_step=seconds[0])


if __name__ == "__main__":
    torch.set_num_threads(1)  # Idle threads spin, which would count as CPU time.
    main(**job.parameters())
