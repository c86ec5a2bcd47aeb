"""Byway as a backend of torch.distributed: `init_process_group("byway")`.

Scripts need not import this package, unless they use the functions below.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from byway_torch import _plugin

if TYPE_CHECKING:
    import torch
    from torch.distributed import ProcessGroup

__all__ = ["Registration", "check", "set_blocking_wait"]

_plugin.install()


def check() -> None:
    """Waits for every GPU operation whose results a stream has been allowed to use.

    Raises `DistBackendError` if one failed, until its process group is destroyed. `torch.save()`
    does this itself. After a graph's replay, it waits for the current stream.
    """
    _plugin.load().check()


def set_blocking_wait(on: bool | None) -> None:
    """Sets whether waiting for a GPU operation holds the host until it has ended.

    With None, the default, it does on the default stream and outside a backward pass.
    """
    _plugin.load().set_blocking_wait(on)


class Registration:
    """Registers a tensor's memory with a group, and keeps it alive, until `close()`.

    Large sends and receives within it are then copied in place. If this is the group's first use
    of its GPUs, every rank must make one.
    """

    def __init__(self, tensor: torch.Tensor, group: ProcessGroup | None = None) -> None:
        import torch.distributed as dist

        group = group or dist.group.WORLD
        if group is None:
            raise ValueError("byway: call init_process_group() before registering a tensor")
        native = _plugin.load()
        backend = group._get_backend(tensor.device)
        backend = getattr(backend, "wrapped_pg", backend)  # under TORCH_DISTRIBUTED_DEBUG=DETAIL
        if not isinstance(backend, native.Backend):
            raise ValueError(f"byway: the group has another backend for {tensor.device}")
        self._native = native.register_tensor(backend, tensor)

    def close(self) -> None:
        self._native.close()

    def __enter__(self) -> Registration:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
