"""Wraps the functions of PyTorch's that give a backend from outside no say."""

from __future__ import annotations

import functools
from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup


def guard_saving(check_results: Callable[[], None]) -> None:
    """Hooks the check that torch.save() makes before it opens, and so empties, its file."""
    import torch

    check_file = torch.serialization._check_save_filelike

    def check(file: object) -> None:
        check_results()
        check_file(file)

    torch.serialization._check_save_filelike = check


def extend_timeouts(name: str) -> None:
    """Until it gained set_timeout(), PyTorch changed only the timeouts of Gloo and NCCL."""
    from torch.distributed import distributed_c10d as c10d

    if hasattr(c10d, "set_timeout"):
        return
    original = c10d._set_pg_timeout

    @functools.wraps(original)
    def set_timeout(timeout: timedelta, group: ProcessGroup | None = None) -> None:
        if name in c10d.get_backend(group):
            (group or c10d._get_default_group()).set_timeout(timeout)
        else:
            original(timeout, group)

    c10d._set_pg_timeout = set_timeout


def keep_devices_when_shrinking(backend_type: type) -> None:
    """shrink_group() gives the new group its backend for only one kind of device."""
    import torch
    from torch.distributed import distributed_c10d as c10d

    original = c10d._create_shrunk_process_group

    @functools.wraps(original)
    def create(backend: object, *arguments: Any, **keywords: Any) -> ProcessGroup:
        group = original(backend, *arguments, **keywords)
        for device in map(torch.device, ("cpu", "cuda")):
            if isinstance(backend, backend_type) and device not in group._device_types:
                group._register_backend(device, group.BackendType.CUSTOM, backend)
        return group

    c10d._create_shrunk_process_group = create
