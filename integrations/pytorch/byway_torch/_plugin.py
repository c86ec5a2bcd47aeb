"""Tells PyTorch of the backend. This runs during `import torch`, so it loads nothing until used."""

from __future__ import annotations

import atexit
import functools
import importlib
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from byway_torch import _hooks

if TYPE_CHECKING:
    import torch
    from torch._C._distributed_c10d import _DistributedBackendOptions
    from torch.distributed import ProcessGroup

NAME = "byway"

# A backend that exists already, for the process group that is being made.
ready: list[object] = []


def install() -> None:
    import torch.distributed as dist

    if dist.is_available() and NAME not in dist.Backend.backend_list:
        dist.Backend.register_backend(NAME, create, extended_api=True, devices=["cpu", "cuda"])
        _hooks.extend_timeouts(NAME)


@functools.cache
def load() -> ModuleType:
    import torch

    built_for = Path(__file__).with_name("torch-version").read_text()
    if built_for != torch.__version__:
        raise ImportError(
            f"byway-torch was built for PyTorch {built_for}, and this is {torch.__version__}. "
            "Install it again, with pip's --force-reinstall --no-deps --no-cache-dir."
        )
    native = importlib.import_module("byway_torch._C")
    if os.environ.get("TORCH_NCCL_BLOCKING_WAIT") == "1":
        native.set_blocking_wait(True)
    _hooks.guard_saving(native.check)
    _hooks.keep_devices_when_shrinking(native.Backend)
    atexit.register(lambda: native.leave(hasattr(sys, "last_value")))
    return native


def backend_of(group: ProcessGroup, device: torch.device) -> Any:
    """The group's backend for a device, or None if that is not Byway."""
    backend = group._get_backend(device)
    backend = getattr(backend, "wrapped_pg", backend)  # under TORCH_DISTRIBUTED_DEBUG=DETAIL
    return backend if isinstance(backend, load().Backend) else None


def create(options: _DistributedBackendOptions, _backend_options: object) -> object:
    if ready:
        return ready.pop()
    labels = options.global_ranks_in_group or list(range(options.group_size))
    return load().create(options.store, options.group_rank, labels, options.timeout)
