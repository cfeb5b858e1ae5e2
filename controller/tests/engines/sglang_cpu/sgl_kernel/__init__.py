"""Stands in for SGLang's kernels, which its CPU mode imports but, without AMX, hardly calls. For tests only."""

import os
import tempfile
import uuid
from collections.abc import Callable
from typing import NoReturn

import torch

# PyTorch's TCP rendezvous would listen on every interface, whatever --host says. A file needs no port.
os.environ.setdefault(
    "SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE", f"file://{tempfile.gettempdir()}/sglang-rendezvous-{uuid.uuid4().hex}"
)


@torch.library.custom_op("sgl_kernel::murmur_hash32_cpu", mutates_args=())
def noise(seeds: torch.Tensor, positions: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
    """32 random bits for each token, fixed by the request's seed and position. They are not the real kernel's bits."""
    keys = zip(seeds.tolist(), positions.tolist(), strict=True)
    streams = (torch.Generator().manual_seed(hash(key)) for key in keys)
    return torch.stack([torch.randint(1 << 32, columns.shape, generator=stream) for stream in streams])


def __getattr__(name: str) -> Callable[..., NoReturn]:
    """Any other kernel can be imported, and fails by name if it is called."""
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*_: object, **__: object) -> NoReturn:
        raise NotImplementedError(f"sgl_kernel.{name} has no stand-in on this CPU")

    return missing
