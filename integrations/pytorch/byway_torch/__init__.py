"""Byway as a backend of torch.distributed: `init_process_group("byway")`.

Scripts need not import this package, unless they use the functions below.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from byway_torch import _plugin

if TYPE_CHECKING:
    import torch
    from torch.distributed import ProcessGroup

__all__ = ["Registration", "check", "recover", "set_blocking_wait"]

_plugin.install()


def check() -> None:
    """Waits for every GPU operation whose results a stream has been allowed to use.

    Raises `DistBackendError` if one failed, until its process group is destroyed. `torch.save()`
    does this itself. After a graph's replay, it waits for the current stream.
    """
    _plugin.load().check()


def recover() -> list[int]:
    """Replaces the default process group by one of its surviving ranks, who all call this.

    Every other process group is aborted. Returns the rank that each survivor had, in the new order.
    Raises `DistBackendError` if this rank has been left out, or is among too few.
    """
    import torch.distributed as dist
    from torch.distributed import distributed_c10d as c10d

    world = c10d._get_default_group()
    backends = [_plugin.backend_of(world, device) for device in world._device_types]
    if not all(backends):
        raise ValueError("byway: recover() needs a default group whose only backend is Byway")
    # A survivor that waits in another group must come here too.
    for group in list(c10d._world.pg_names):
        if group != world:
            group.abort()
    backend, former = _plugin.load().recover(backends[0])

    # Gloo's keys, for one, outlast their group, and the new groups will have the old ones' names.
    store = dist.PrefixStore("recovered", c10d._get_default_store())
    device = world.bound_device_id
    c10d._abort_process_group()
    _plugin.ready.append(backend)
    dist.init_process_group(
        _plugin.NAME, store=store, rank=backend.rank(), world_size=backend.size()
    )
    c10d._get_default_group().bound_device_id = device
    return list(former)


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
        backend = _plugin.backend_of(group, tensor.device)
        if backend is None:
            raise ValueError(f"byway: the group has another backend for {tensor.device}")
        self._native = _plugin.load().register_tensor(backend, tensor)

    def close(self) -> None:
        self._native.close()

    def __enter__(self) -> Registration:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
