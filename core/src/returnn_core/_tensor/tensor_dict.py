"""`TensorDict`: tensors by name."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from returnn_core._errors import UserError, check_options
from returnn_core._tensor.tensor import Tensor


class TensorDict:
    """Tensors by name, as a step gets them in `extern_data`. `data` is the plain dict."""

    def __init__(self, data: TensorDict | Mapping[str, Any] | Iterable[Tensor] | None = None) -> None:
        self.data: dict[str, Tensor] = {}
        if data is not None:
            self.update(data)

    def update(self, data: TensorDict | Mapping[str, Any] | Iterable[Tensor], *, auto_convert: bool = False) -> None:
        """With `auto_convert`, a value may be a dict of Tensor's arguments."""
        if isinstance(data, TensorDict):
            data = data.data
        for key, value in data.items() if isinstance(data, Mapping) else ((tensor.name, tensor) for tensor in data):
            if auto_convert and isinstance(value, Mapping):
                arguments = {**value, "name": key}
                check_options(Tensor, arguments, f"The entry {key!r}")
                value = Tensor(**arguments)
            if not isinstance(value, Tensor):
                raise UserError(f"The entry {key!r} is {value!r}. Use a Tensor, or a dict such as {{'dim': 40}}.")
            self.data[key] = value

    def copy_template(self) -> TensorDict:
        return TensorDict({key: tensor.copy_template() for key, tensor in self.data.items()})

    def __getitem__(self, key: str) -> Tensor:
        return self.data[key]

    def __contains__(self, key: object) -> bool:
        return key in self.data

    def __repr__(self) -> str:
        return f"TensorDict({self.data})"
