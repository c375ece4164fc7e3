"""The options with which Inductor gives the eager results, and one compilation serves all shapes."""

from typing import Any

import torch
from torch._inductor.custom_graph_pass import CustomGraphPass

from returnn_core import UserError


class _AnyLength(CustomGraphPass):
    """Keeps Inductor from two choices that tie a graph to the length of the first batch."""

    def __call__(self, graph: torch.fx.Graph) -> None:
        # An activation that is saved in another layout than the eager one gets fixed strides in the backward pass.
        (output,) = graph.find_nodes(op="output")
        are_tensors = [torch.is_tensor(getattr(node, "meta", {}).get("val")) for node in output.args[0]]
        output.meta["user_visible_output_idxs"] = [place for place, is_tensor in enumerate(are_tensors) if is_tensor]
        # Its own lowering reads the strides as numbers, and then calls the eager kernel anyway.
        for node in graph.find_nodes(op="call_function", target=torch.ops.aten.convolution_backward.default):
            node.meta["should_fallback"] = True

    def uuid(self) -> str:
        return "returnn-core: any length"


def completed_options(options: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `torch.compile`. The user's own win."""
    try:
        torch.compile(lambda: None, **options)
    except RuntimeError as error:
        raise UserError(f"torch_compile is {options!r}, which torch refuses: {error}") from None
    if options.get("backend", "inductor") != "inductor":
        return options
    settings = {
        "fallback_random": True,  # The same dropout masks as in an eager run.
        "post_grad_custom_post_pass": _AnyLength(),
        "size_asserts": False,  # They take a good part of a small layer's time.
        **torch._inductor.list_mode_options(options.get("mode") or "default"),
        **(options.get("options") or {}),
    }
    return {**options, "mode": None, "options": settings}
