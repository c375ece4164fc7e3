"""What torch calls only for CUDA tensors, written with operations that the CPU has."""

import torch
from torch._decomp import decomposition_table

aten = torch.ops.aten


def _lstm_cell(input_gates, hidden_gates, cell, input_bias=None, hidden_bias=None):
    if len({input_gates.dtype, hidden_gates.dtype, cell.dtype}) > 1:
        raise RuntimeError("fused LSTM cell: mixed dtypes")
    bias = 0 if input_bias is None else input_bias + hidden_bias
    i, f, g, o = (input_gates + hidden_gates + bias).chunk(4, 1)
    i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
    new_cell = f * cell + i * g
    return o * new_cell.tanh(), new_cell, torch.cat([i, f, g, o], 1)


def _lstm_cell_backward(output_grad, cell_grad, cell, new_cell, gates, has_bias):
    i, f, g, o = gates.chunk(4, 1)
    output_grad = 0 * new_cell if output_grad is None else output_grad
    squashed = new_cell.tanh()
    total = output_grad * o * (1 - squashed * squashed) + (0 if cell_grad is None else cell_grad)
    parts = [total * g * i * (1 - i), total * cell * f * (1 - f), total * i * (1 - g * g)]
    gates_grad = torch.cat([*parts, output_grad * squashed * o * (1 - o)], 1)
    return gates_grad, total * f, gates_grad.sum(0) if has_bias else None


def _widening(softmax):
    return lambda x, axis, half_to_float: softmax(x.float() if half_to_float else x, axis, False)


def _narrowing(backward):
    return lambda grad, output, axis, dtype: backward(grad, output, axis, output.dtype).to(dtype)


CUDA_ONLY = {
    "_use_cudnn_ctc_loss": lambda *_: False,
    "_use_miopen_ctc_loss": lambda *_: False,
    "_thnn_fused_lstm_cell": _lstm_cell,
    "_thnn_fused_lstm_cell_backward_impl": _lstm_cell_backward,
    "_softmax": _widening(aten._softmax),
    "_log_softmax": _widening(aten._log_softmax),
    "_softmax_backward_data": _narrowing(aten._softmax_backward_data),
    "_log_softmax_backward_data": _narrowing(aten._log_softmax_backward_data),
    "log_sigmoid_backward": decomposition_table[aten.log_sigmoid_backward.default],
    "_fused_rms_norm": decomposition_table.get(aten._fused_rms_norm.default),
    "_fused_rms_norm_backward": decomposition_table[aten._fused_rms_norm_backward.default],
}
