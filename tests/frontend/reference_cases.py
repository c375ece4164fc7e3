"""Expressions that run both here and in RETURNN, and a plain form of their results.

`reference_cases.txt` has one expression per line; `reference_results.json.gz` has what RETURNN gave. To record anew,
run this file with the Python of an environment that has RETURNN, and with TORCHDYNAMO_DISABLE=1.
"""

import copy
import gzip
import importlib
import itertools
import json
import multiprocessing
from pathlib import Path

import numpy as np
import torch

VERSIONS = (16, 21, 24, 34)
RESULTS = Path(__file__).with_name("reference_results.json.gz")
_LINES = Path(__file__).with_name("reference_cases.txt").read_text().splitlines()
CASES = [line for line in _LINES if line and not line.startswith("#")]


class Cases:
    def __init__(self, frontend, bridge, single_step_dim, device="cpu"):
        self.device = device
        self.rf = rf = importlib.import_module(frontend)
        self.bridge = importlib.import_module(bridge)
        self.names = {"rf": rf, "Dim": rf.Dim, "torch": torch, "copy": copy, "step": single_step_dim}
        encoders = [f"encoder.{name}" for name in ("conformer", "conformer_v2", "e_branchformer", "transformer")]
        for module in (*encoders, "decoder.transformer", "tensor_array"):
            self.names.update(vars(importlib.import_module(f"{frontend}.{module}")))
        self.names.update(rf=rf, C=self.constant, R=self.random, run=self.run, grad=self.grad, amp=self.amp)
        self.names.update(weights=self.weights, unmasked=self.unmasked, stepwise=self.stepwise, bridge=self.bridge)
        self.names.update(orders=self.orders, fails=self.fails)

    def constant(self, values, *dims, device=None, **options):
        raw = torch.tensor(values, device=device or self.device)
        return self.rf.convert_to_tensor(raw.int() if raw.dtype is torch.int64 else raw, dims=dims, **options)

    def random(self, *dims, sparse=None, feature=None):
        shape, numbers = [int(dim.get_dim_value()) for dim in dims], self.numbers
        values = numbers.randint(sparse.dimension, size=shape) if sparse else numbers.normal(size=shape)
        return self.constant(values.tolist(), *dims, sparse_dim=sparse, feature_dim=feature)

    def weights(self, module):
        view = self.bridge.rf_module_to_pt_module(module)
        orders = [[name for name, _ in owner.named_parameters()] for owner in (view, module)]
        return orders, [(name, list(raw.shape), raw.flatten()[:3]) for name, raw in view.state_dict().items()]

    def run(self, module, call, train=False):
        """The initial weights; then, with other weights, the result, the gradients and the changed buffers."""
        initial, view = self.weights(module), self.bridge.rf_module_to_pt_module(module)
        for _, raw in sorted(view.named_parameters()):
            raw.data += torch.tensor(self.numbers.normal(size=raw.shape), dtype=raw.dtype, device=raw.device) * 0.2
        self.rf.init_train_step_run_ctx(train_flag=train)
        result = call(module)
        self._backward(result[0] if isinstance(result, tuple) else result)
        gradients = {name: raw.grad.norm() for name, raw in view.named_parameters() if raw.grad is not None}
        return initial, result, gradients, dict(view.named_buffers())

    def grad(self, function, x):
        x = x.copy()
        x.raw_tensor = x.raw_tensor.clone().requires_grad_()
        self._backward(result := function(x))
        x.raw_tensor = x.raw_tensor.grad
        return result, x

    def _backward(self, result):
        self.rf.reduce_sum(self.rf.sin(result), axis=result.dims).raw_tensor.backward()

    def amp(self, module, x):
        with torch.autocast(self.device, torch.bfloat16):
            return module(x).dtype, module(self.rf.cast(x, "bfloat16")).dtype

    def unmasked(self, tensor):
        """With the padding, on which older behaviour versions let later layers depend."""
        return self.plain(tensor, mask=False)

    def orders(self, function, *tensors):
        """The result for each order of the axes of the tensors. Only the last comes with its values."""
        results = []
        for layout in itertools.product(*(itertools.permutations(tensor.dims) for tensor in tensors)):
            result = function(*(tensor.copy_transpose(dims) for tensor, dims in zip(tensors, layout, strict=True)))
            results.append(result[0] if isinstance(result, tuple) else result)
        return results[-1], [result.dims for result in results]

    def fails(self, function, *args, **options):
        try:
            function(*args, **options)
        except Exception:
            return True
        return False

    def stepwise(self, decoder, labels, axis, **options):
        state, logits = decoder.default_initial_state(batch_dims=labels.remaining_dims(axis)), []
        for time in range(int(axis.get_dim_value())):
            label = self.rf.gather(labels, indices=time, axis=axis)
            scores, state = decoder(label, spatial_dim=self.names["step"], state=state, **options)
            logits.append(scores)
        return self.rf.stack(logits, out_dim=axis)[0]

    def evaluate(self, expression):
        rf, self.numbers = self.rf, np.random.RandomState(1)
        rf.init_train_step_run_ctx(train_flag=False)
        rf.set_default_device(self.device)
        dims = {name: rf.Dim(size, name=name) for name, size in zip("BHFGMV", (3, 2, 4, 6, 8, 5), strict=True)}
        B, H, F, V = (dims[name] for name in "BHFV")
        lengths = {"T": [7, 4, 2], "U": [2, 3, 1], "Z": [3, 0, 2], "S": [700, 450, 401]}
        dims.update({name: rf.Dim(self.constant(sizes, B, device="cpu"), name=name) for name, sizes in lengths.items()})
        dims["W"] = rf.Dim(self.constant([[3, 1], [0, 2], [2, 2]], B, H, device="cpu"), name="W")
        dims["N"] = rf.Dim(self.constant(3, device="cpu"), name="N", kind=rf.Dim.Types.Batch)  # As a step's batch dim.
        dims["L"] = rf.Dim(self.constant([4, 1, 3], dims["N"], device="cpu"), name="L")
        self.known = {dim: name for name, dim in dims.items()}
        T, U, R = dims["T"], dims["U"], self.random
        tensors = {"x": R(B, T, F, feature=F), "y": R(U, F, B, feature=F), "a": R(B, T), "b": R(B, U)}
        tensors.update(i=R(B, T, sparse=V), j=R(B, U, sparse=V), w=R(B, H, dims["W"]), logits=R(B, T, V, feature=V))
        rf.set_random_seed(3)
        return self.plain(eval(expression, {**self.names, **dims, **tensors}))

    def label(self, dim):
        if dim is None or dim in self.known:
            return self.known.get(dim)
        if dim.dimension is not None or not dim.dyn_size_ext.dims:
            return f"new:{int(dim.get_dim_value())}"
        return f"new:{self.plain(dim.dyn_size_ext)['values']}"

    def plain(self, value, mask=True):
        if isinstance(value, self.rf.Tensor):
            for dim in value.dims if mask else ():
                if dim.need_masking() and set(dim.dyn_size_ext.dims) <= set(value.dims):
                    value = value.copy_masked(False if value.dtype == "bool" else 0, dims=[dim])
            return {
                "dims": [self.label(dim) for dim in value.dims],
                "dtype": value.dtype,
                "sparse": self.label(value.sparse_dim),
                "feature": self.label(value.feature_dim),
                "values": self.plain(value.raw_tensor),
            }
        if isinstance(value, self.rf.Dim):
            return self.label(value)
        if isinstance(value, dict):
            return {str(key): self.plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.plain(item) for item in value]
        if isinstance(value, torch.Tensor):
            return self.plain((torch.view_as_real(value) if value.is_complex() else value).flatten().tolist())
        return float(f"{value:.6g}") if isinstance(value, float) else value


def differences(ours, theirs, place=""):
    """Where the two differ. A result may mark a feature dim where RETURNN marks none."""
    if isinstance(ours, dict) and isinstance(theirs, dict) and ours.keys() == theirs.keys():
        for key in ours:
            if key != "feature" or theirs[key] is not None:
                yield from differences(ours[key], theirs[key], f"{place}.{key}")
    elif isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        for number, pair in enumerate(zip(ours, theirs, strict=True)):
            yield from differences(*pair, f"{place}[{number}]")
    elif isinstance(ours, float) and isinstance(theirs, float):
        if not (abs(ours - theirs) <= 1e-4 + 3e-4 * abs(theirs) or str(ours) == str(theirs)):
            yield f"{place}: {ours} != {theirs}"
    elif ours != theirs:
        yield f"{place}: {ours!s:.150} != {theirs!s:.150}"


def _record(version):
    importlib.import_module("returnn.util.basic").BehaviorVersion.set(version)
    single_step_dim = importlib.import_module("returnn.tensor").single_step_dim
    cases, results = Cases("returnn.frontend", "returnn.torch.frontend.bridge", single_step_dim), {}
    cases.rf.select_backend_torch()
    for expression in CASES:
        try:
            results[expression] = cases.evaluate(expression)
        except Exception as error:
            print(
                f"RETURNN fails in version {version}: {expression:.110}: {type(error).__name__} {error!s:.70}",
                flush=True,
            )
    return results


if __name__ == "__main__":
    changes = {}  # For each expression, the versions in which its result changes.
    with multiprocessing.get_context("fork").Pool(
        len(VERSIONS), maxtasksperchild=1
    ) as pool:  # A process can have one version.
        for version, results in zip(VERSIONS, pool.map(_record, VERSIONS, chunksize=1), strict=True):
            for expression, result in results.items():
                known = changes.setdefault(expression, {})
                if not known or any(differences(result, known[max(known)])):
                    known[version] = result
    RESULTS.write_bytes(gzip.compress(json.dumps(changes).encode(), mtime=0))
