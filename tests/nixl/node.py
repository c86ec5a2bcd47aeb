"""A process with one NIXL agent, whose methods a test calls through a pipe."""

import ctypes
import multiprocessing
import os
import signal
import sys
import tempfile
import time

import numpy as np
from nixl import nixl_agent, nixl_agent_config

HAS_REAL_GPU = os.environ.get("TEST_DEVICE") == "cuda"
if HAS_REAL_GPU:
    import torch

PATIENCE = 100  # only keeps a hang from lasting for ever
HOST = None  # in place of a GPU's number


def pattern(seed, size):
    return np.frombuffer(np.random.default_rng(seed).bytes(size), np.uint8).copy()


def until(get):
    deadline = time.monotonic() + PATIENCE
    while not (value := get()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.001)
    return value


class HostBuffer:
    def __init__(self, size, _):
        self.array = np.empty(size, np.uint8)
        self.address = self.array.ctypes.data

    def write(self, data):
        self.array[:] = data

    def read(self):
        return self.array


class ReadOnlyBuffer:
    def __init__(self, data):
        with tempfile.TemporaryFile() as file:
            data.tofile(file)
            self.array = np.memmap(file, mode="r")
        self.address = self.array.ctypes.data

    def read(self):
        return np.array(self.array)


class TorchBuffer:
    def __init__(self, size, gpu):
        self.tensor = torch.empty(size, dtype=torch.uint8, device=f"cuda:{gpu}")
        self.address = self.tensor.data_ptr()

    def write(self, data):
        self.tensor.copy_(torch.from_numpy(data))
        torch.cuda.synchronize(self.tensor.device)

    def read(self):
        return self.tensor.cpu().numpy()


class SimulatedBuffer:
    def __init__(self, size, gpu):
        self.driver = ctypes.CDLL("libcuda.so.1")
        self.size = ctypes.c_size_t(size)
        self.context, self.pointer = ctypes.c_void_p(), ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(self.context), gpu)
        self.call("cuCtxSetCurrent", self.context)
        self.call("cuMemAlloc_v2", ctypes.byref(self.pointer), self.size)
        self.address = self.pointer.value

    def call(self, name, *arguments):
        assert getattr(self.driver, name)(*arguments) == 0, name

    def copy(self, *addresses):
        self.call("cuCtxSetCurrent", self.context)
        self.call("cuMemcpyAsync", *map(ctypes.c_void_p, addresses), self.size, None)
        self.call("cuCtxSynchronize")

    def write(self, data):
        self.copy(self.address, data.ctypes.data)

    def read(self):
        data = np.empty(self.size.value, np.uint8)
        self.copy(data.ctypes.data, self.address)
        return data


class Program:
    """What runs in the process. A list is a kind of memory and rows of address, size and GPU."""

    def __init__(self, name):
        self.agent = nixl_agent(name, nixl_agent_config(backends=["BYWAY"], capture_telemetry=True))
        self.buffers = {}
        self.requests = []

    def nixl(self, method, *arguments):
        return getattr(self.agent, method)(*arguments)

    def allocate(self, data, gpu, is_writable):
        kind = HostBuffer if gpu is HOST else TorchBuffer if HAS_REAL_GPU else SimulatedBuffer
        if is_writable:
            buffer = kind(len(data), gpu)
            buffer.write(data)
        else:
            buffer = ReadOnlyBuffer(data)
        self.buffers[buffer.address] = buffer
        return buffer.address

    def register(self, kind, row):
        self.agent.register_memory([(*row, "")], kind)

    def deregister(self, kind, row):
        self.agent.deregister_memory(self.agent.get_reg_descs([(*row, "")], kind))

    def write(self, address, data):
        self.buffers[address].write(data)

    def read(self, address):
        return self.buffers[address].read()

    def request(self, operation, local, remote, name, notification=b"", prepared=False):
        here, there = (self.agent.get_xfer_descs(rows, kind) for kind, rows in (local, remote))
        if prepared:
            order = np.arange(len(local[1]), dtype=np.int32)[::-1].copy()
            here = self.agent.prep_xfer_dlist("NIXL_INIT_AGENT", here)
            there = self.agent.prep_xfer_dlist(name, there)
            made = self.agent.make_prepped_xfer(operation, here, order, there, order, notification)
        else:
            made = self.agent.initialize_xfer(operation, here, there, name, notification)
        self.requests.append(made)
        return len(self.requests) - 1

    def post(self, request, notification=b""):
        return self.agent.transfer(self.requests[request], notification)

    def state(self, request):
        return self.agent.check_xfer_state(self.requests[request])

    def wait(self, request):
        until(lambda: self.state(request) == "DONE")
        return self.agent.get_xfer_telemetry(self.requests[request]).totalBytes

    def run(self, request, notification=b""):
        self.post(request, notification)
        return self.wait(request)

    def release(self, request):
        self.agent.release_xfer_handle(self.requests[request])

    def notifications(self, sender, count):
        until(lambda: len(self.agent.update_notifs().get(sender, [])) >= count)
        return self.agent.notifs.pop(sender)


def serve(name, pipe, log, variables):
    os.dup2(log.fileno(), 2)
    os.dup2(log.fileno(), 1)
    os.environ.update(variables)
    program = Program(name)
    while call := pipe.recv():
        try:
            pipe.send(getattr(program, call[0])(*call[1]))
        except Exception as error:
            pipe.send(Refused(f"{type(error).__name__}: {error}"))


class Refused(Exception):
    pass


class Node:
    def __init__(self, name, **variables):
        self.name = name
        self.file = tempfile.NamedTemporaryFile("a")
        self.pipe, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("fork").Process(
            target=serve, args=(name, theirs, self.file, variables)
        )
        self.process.start()
        theirs.close()

    def __getattr__(self, method):
        def call(*arguments):
            self.pipe.send((method, arguments))
            try:
                result = self.pipe.recv() if self.pipe.poll(2 * PATIENCE) else Refused("no answer")
            except EOFError:
                result = Refused("it died")
            if isinstance(result, Refused):
                raise Refused(f"{self.name}: {method}: {result}\n{self.log()}")
            return result

        return call

    def log(self):
        with open(self.file.name) as file:
            return file.read()

    def pause(self):
        os.kill(self.process.pid, signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)

    def resume(self):
        os.kill(self.process.pid, signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.join()

    def leave(self):
        """Its agent is destroyed, with whatever is still registered or requested."""
        if self.process.is_alive():
            self.resume()
            self.pipe.send(None)
            self.process.join(PATIENCE)
            status = self.process.exitcode
            self.kill()
            assert status == 0, f"{self.name} ended with {status}\n{self.log()}"

    def close(self):
        try:
            self.leave()
        finally:
            if os.environ.get("BYWAY_LOG"):
                print(self.log(), file=sys.stderr)
            self.file.close()
