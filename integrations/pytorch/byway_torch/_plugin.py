"""Tells PyTorch of the backend. This runs during `import torch`, so it loads nothing until used."""

from __future__ import annotations

import atexit
import functools
import importlib
import os
import sys
from datetime import timedelta
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch.distributed import Store

NAME = "byway"


def install() -> None:
    import torch.distributed as dist

    if dist.is_available() and NAME not in dist.Backend.backend_list:
        dist.Backend.register_backend(NAME, create, devices=["cpu", "cuda"])


def guard_saving(native: ModuleType) -> None:
    """Hooks the check that torch.save() makes before it opens, and so empties, its file."""
    import torch

    check_file = torch.serialization._check_save_filelike

    def check(file: object) -> None:
        native.check()
        check_file(file)

    torch.serialization._check_save_filelike = check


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
    guard_saving(native)
    atexit.register(lambda: native.leave(hasattr(sys, "last_value")))
    return native


def create(store: Store, rank: int, size: int, timeout: timedelta) -> object:
    import torch

    return load().create(store, rank, size, timeout, torch.version.hip is None)
