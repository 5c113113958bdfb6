"""Float32 matrix products on the CPU, through oneDNN where that is the faster of PyTorch's two libraries.

PyTorch gives them to MKL, which runs at half its speed or less on AMD's processors. Both compute in full float32.
"""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial

import torch
from torch import DispatchKeySet, Tensor

# oneDNN takes longer to start. That pays for a large matrix on the right, or for many multiplications.
LARGE_MATRIX, MANY_MULTIPLICATIONS, NARROWEST = 2**16, 2**22, 8
COLUMNS_WORTH_A_COPY = 256  # of a transposed matrix on the left

Kernel = Callable[..., Tensor | None]  # ours give None for a call that they leave to PyTorch
_lock, _open_blocks = threading.Lock(), list[torch.library.Library]()  # the same library, once for each


@cache
def onednn_is_faster() -> bool:
    """By a rule and not by a timing, so that one machine always rounds alike."""
    has_both = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    is_amd = "AMD" in str(torch.cpu.get_capabilities().get("cpu_name"))
    return has_both and is_amd and torch.backends.cpu.get_cpu_capability() == "AVX512"


@contextmanager
def quick_products(device: torch.device | str) -> Iterator[None]:
    """For the length of a block, which may overlap others. It reaches below autograd, and so the backward pass too."""
    if torch.device(device).type != "cpu" or not (torch.backends.mkldnn.enabled and onednn_is_faster()):
        yield
        return
    with _lock:
        _open_blocks.append(_open_blocks[0] if _open_blocks else _rerouted())
    try:
        yield
    finally:
        with _lock:
            _open_blocks.pop()  # PyTorch's own kernels come back as the last reference to the library goes


def _rerouted() -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL")
    kernels: dict[str, Kernel] = {"mm": _mm, "mm.out": _mm_out, "addmm": _addmm, "addmm_": _addmm_}
    _silence_overriding()
    for name, kernel in kernels.items():
        stock = torch.library.get_kernel(f"aten::{name}", "CPU").call_boxed
        library.impl(name, partial(_either, kernel, stock), "CPU", with_keyset=True)
    return library


@cache
def _silence_overriding() -> None:
    """Once: any change of the filters makes Python repeat the warnings that it has already shown."""
    warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel.*aten::mm", module="torch")


def _either(ours: Kernel, stock: Kernel, keys: DispatchKeySet, *given: Tensor, **named: object) -> Tensor | None:
    result = ours(*given, **named) if _suits(*given[-2:]) else None
    return stock(keys, *given, **named) if result is None else result


def _suits(left: Tensor, right: Tensor) -> bool:
    if not (left.dtype is right.dtype is torch.float32 and left.ndim == right.ndim == 2):
        return False
    (rows, inner), (depth, columns) = left.shape, right.shape
    is_worth_it = rows and (depth * columns >= LARGE_MATRIX or rows * depth * columns >= MANY_MULTIPLICATIONS)
    if not is_worth_it or inner != depth or min(depth, columns) < NARROWEST:
        return False
    return right.stride() in ((columns, 1), (1, depth)) and (columns >= COLUMNS_WORTH_A_COPY or left.is_contiguous())


def _mm(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(left, right.t(), bias, "none", [], "")


def _mm_out(left: Tensor, right: Tensor, out: Tensor) -> Tensor | None:
    return out.copy_(_mm(left, right)) if _holds_product(out, left, right) else None


def _addmm(bias: Tensor, left: Tensor, right: Tensor, **scales: float) -> Tensor | None:
    is_plain = not scales and bias.dtype is left.dtype and bias.shape == right.shape[1:] and bias.is_contiguous()
    return _mm(left, right, bias) if is_plain else None


def _addmm_(total: Tensor, left: Tensor, right: Tensor, **scales: float) -> Tensor | None:
    return total.add_(_mm(left, right)) if not scales and _holds_product(total, left, right) else None


def _holds_product(target: Tensor, left: Tensor, right: Tensor) -> bool:
    return target.dtype is left.dtype and target.shape == (len(left), right.size(1))
