"""Layers for PyTorch that keep their weights packed, for inference on the CPU. They need `gguf-kernels[torch]`."""

from collections.abc import Mapping
from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor, nn

from . import _formats
from ._formats import FormatLike
from ._weights import Precision, Weights, matmul, quantize

__all__ = ["Embedding", "Linear", "swap"]

Module = TypeVar("Module", bound=nn.Module)


def _floats(tensor: Tensor, name: str) -> Any:
    if tensor.device.type != "cpu" or not tensor.is_floating_point():
        raise TypeError(f"the {name} must be floats on the CPU, not {tensor.dtype} on {tensor.device}")
    return tensor.detach().float().numpy()


class _WithoutGradient(torch.autograd.Function):
    """Joins a result to its input, so that gradients cannot stop there in silence."""

    @staticmethod
    def forward(ctx: Any, layer: "Linear", x: Tensor) -> Tensor:
        return layer._multiply(x)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> NoReturn:
        raise RuntimeError("gguf_kernels.torch is for inference, and has no gradients: train the original model")


class _Packed(nn.Module):
    def __init__(self, weights: Weights, dtype: torch.dtype) -> None:
        super().__init__()
        if not isinstance(weights, Weights) or len(weights.shape) != 2:
            raise TypeError(f"a layer takes `Weights` of one matrix, not {weights!r}")
        self.weights = weights
        # It follows `Module.to`.
        self._like: Tensor
        self.register_buffer("_like", torch.empty(0, dtype=dtype), persistent=False)

    @property
    def weight(self) -> Tensor:
        """A new copy of the values, for code that reads a layer's weights itself. Changing it changes nothing here."""
        return torch.from_numpy(self.weights.dequantize()).to(self._like.dtype)

    def get_extra_state(self) -> dict[str, Any]:
        """Puts the packed weights in `state_dict`."""
        return {"rows": torch.tensor(self.weights.rows), "format": self.weights.format, "scale": self.weights.scale}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        weights = Weights(state["rows"].numpy().copy(), state["format"], state["scale"])
        if weights.shape != self.weights.shape:
            raise ValueError(
                f"the saved weights have the shape {weights.shape}, but the layer has {self.weights.shape}"
            )
        self.weights = weights.prepare()

    def extra_repr(self) -> str:
        return f"{self.weights.format}, {self.weights.shape}"


class Linear(_Packed):
    """`torch.nn.Linear` on weights of `[out features, in features]`. The result has the input's type."""

    def __init__(
        self,
        weights: Weights,
        bias: Tensor | None = None,
        *,
        precision: Precision = "int8",
        dtype: torch.dtype = torch.float32,
    ) -> None:
        super().__init__(weights, dtype)
        self.out_features, self.in_features = weights.shape
        self.precision = precision
        self.bias: Tensor | None
        self.register_buffer("bias", None if bias is None else bias.detach())

    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad and torch.is_grad_enabled():
            apply: Any = _WithoutGradient.apply
            y: Tensor = apply(self, x)
            return y
        return self._multiply(x)

    def _multiply(self, x: Tensor) -> Tensor:
        bias = None if self.bias is None else _floats(self.bias, "bias")
        y: Tensor = torch.from_numpy(matmul(_floats(x, "input"), self.weights, bias=bias, precision=self.precision))
        return y.to(x.dtype)


class Embedding(_Packed):
    """`torch.nn.Embedding` on weights of `[embeddings, length]`. It decodes only the rows that are asked for."""

    def __init__(self, weights: Weights, *, dtype: torch.dtype = torch.float32) -> None:
        super().__init__(weights, dtype)
        self.num_embeddings, self.embedding_dim = weights.shape

    def forward(self, ids: Tensor) -> Tensor:
        rows: Tensor = torch.from_numpy(self.weights.lookup(ids.numpy()))
        return rows.to(self._like.dtype)


def swap(model: Module, source: FormatLike | Mapping[str, Weights], *, fallback: FormatLike = "Q8_0") -> Module:
    """Replaces the model's `nn.Linear` and `nn.Embedding` layers in place, and returns it. An error changes no layer.

    `source` is the format to quantise their weights to. A matrix whose rows its blocks do not divide gets `fallback`,
    or stays as it is if that does not fit either. Or `source` has the weights by the names in `state_dict`, as `open`
    gives them for a file with such names. Layers that it does not name then stay.

    Tied weights stay tied. Subclasses of the two layers stay as they are, since they may compute something else.
    """
    layers: list[tuple[str, nn.Linear | nn.Embedding]] = [
        (name, layer)
        for name, layer in model.named_modules(remove_duplicate=False)
        if name and (type(layer) is nn.Linear or (type(layer) is nn.Embedding and layer.max_norm is None))
    ]
    packed: dict[int, Weights] = {}
    for name, layer in layers:
        if id(layer.weight) not in packed and (weights := _packed(f"{name}.weight", layer.weight, source, fallback)):
            packed[id(layer.weight)] = weights.prepare()
    if not packed:
        raise ValueError("the model holds no nn.Linear or nn.Embedding that could be replaced")
    for name, layer in layers:
        if weights := packed.get(id(layer.weight)):
            (parent, _, child), dtype = name.rpartition("."), layer.weight.dtype
            new = (
                Linear(weights, layer.bias, dtype=dtype)
                if isinstance(layer, nn.Linear)
                else Embedding(weights, dtype=dtype)
            )
            setattr(model.get_submodule(parent), child, new)
    return model


def _packed(
    name: str, values: Tensor, source: FormatLike | Mapping[str, Weights], fallback: FormatLike
) -> Weights | None:
    if isinstance(source, Mapping):
        weights = source.get(name)
        if weights and weights.shape != tuple(values.shape):
            raise ValueError(
                f"{name} has the shape {tuple(values.shape)} in the model, but {weights.shape} in the source"
            )
        return weights
    fitting = [each.name for each in map(_formats.find, (source, fallback)) if values.shape[1] % each.block_len == 0]
    try:
        return Weights(quantize(_floats(values, name), fitting[0]), fitting[0]) if fitting else None
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
