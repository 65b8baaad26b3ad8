"""Linear layers whose weights are laid out once for the matrix kernels of x86 CPUs. Sums stay in float32."""

from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress

import torch
from torch import Tensor, nn

# float16 holds a bfloat16 weight exactly, unless it is so near zero that it rounds by this much.
SUBNORMAL_ROUNDING = 2**-25


class HalfStoredLinear(nn.Module):
    """Keeps 16-bit weights in 16 bits. A pass of few tokens is bound by reading them, so it speeds up."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self._packed = torch.ops.quantized.linear_prepack_fp16(layer.weight, layer.bias)

    def forward(self, inputs: Tensor) -> Tensor:
        if not inputs.numel():  # A pass that ends no prompt asks for no logits.
            return inputs
        outputs: Tensor = torch.ops.quantized.linear_dynamic_fp16(inputs, self._packed)
        return outputs


def pack_linear_layers(model: nn.Module) -> None:
    if torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512"):
        replace_layers(model, nn.Linear, _packed)


def replace_layers(model: nn.Module, kind: type[nn.Module], replace: Callable[[nn.Module], nn.Module]) -> None:
    # The output layer is the last and largest. It goes first, while there is still memory for its copies.
    names = [name for name, layer in model.named_modules() if type(layer) is kind]
    threads = torch.get_num_threads()
    queued: dict[Future[nn.Module], str] = {}
    with ThreadPoolExecutor(threads) as pool:
        while names or queued:
            # Few are queued, because Python finishes all queued work before it exits.
            while names and len(queued) < 2 * threads:
                name = names.pop()
                queued[pool.submit(replace, model.get_submodule(name))] = name
            for future in wait(queued, return_when=FIRST_COMPLETED).done:
                model.set_submodule(queued.pop(future), future.result())


def _packed(layer: nn.Module) -> nn.Module:
    assert isinstance(layer, nn.Linear)
    with suppress(AttributeError, RuntimeError):  # Not every build of torch has these kernels.
        return HalfStoredLinear(layer) if _fits_in_half(layer.weight) else layer
    return layer


def _fits_in_half(weight: Tensor) -> bool:
    return weight.dtype == torch.float32 and bool(weight.half().float().sub_(weight).abs_().max() <= SUBNORMAL_ROUNDING)
