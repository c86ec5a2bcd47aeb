"""In each rank, loads device.cpp's library, and points torch.cuda at PyTorch's generic calls."""

import contextlib
import ctypes
import os

if "LOCAL_RANK" in os.environ:
    # Before PyTorch, so that its symbols come first.
    hip = "TEST_ROCM" in os.environ and ctypes.CDLL("libhip-as-cuda.so", ctypes.RTLD_GLOBAL)
    library = ctypes.CDLL(os.environ["TEST_SIMULATED_DEVICE"], ctypes.RTLD_GLOBAL)

    import torch

    def resize(storage, size):
        if storage.device.type == "cpu":
            return resize_on_host(storage, size)
        library.resize_storage(ctypes.c_void_p(storage._cdata), ctypes.c_size_t(size))
        return storage

    def call(name, *arguments):
        assert getattr(hip or library, name)(*arguments) == 0, name

    def current_handle():
        return ctypes.c_void_p(torch.accelerator.current_stream().stream_id)

    class Graph:
        @contextlib.contextmanager
        def capture(self):
            self.graph, self.instance = ctypes.c_void_p(), ctypes.c_void_p()
            with torch.Stream("cuda"):
                call("cuStreamBeginCapture_v2", current_handle(), 0)
                yield
                call("cuStreamEndCapture", current_handle(), ctypes.byref(self.graph))
            call("cuGraphInstantiateWithFlags", ctypes.byref(self.instance), self.graph, None)

        def replay(self):
            call("cuGraphLaunch", self.instance, current_handle())

        def reset(self):
            call("cuGraphExecDestroy", self.instance)
            call("cuGraphDestroy", self.graph)

    resize_on_host = torch.UntypedStorage.resize_
    torch.UntypedStorage.resize_ = resize
    torch.distributed.Logger.set_runtime_stats_and_log = lambda self: None  # it has no timer here
    vars(torch.cuda).update(
        _lazy_init=lambda: None,
        is_available=lambda: True,
        is_initialized=lambda: True,
        device_count=lambda: 1,
        current_device=lambda: 0,
        get_device_capability=lambda device: (8, 0),
        is_current_stream_capturing=lambda: False,
        CUDAGraph=Graph,
        graph=Graph.capture,
        set_device=lambda device: None,
        Stream=lambda priority=0: torch.Stream("cuda"),
        Event=lambda: torch.Event("cuda"),
        stream=lambda stream: stream,
        current_stream=torch.accelerator.current_stream,
    )
