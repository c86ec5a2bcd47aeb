"""An NCCL job that needs no compiler: it starts two ranks, which all-reduce on their GPUs."""

import ctypes
import multiprocessing
import re
from ctypes import byref, c_int, c_size_t, c_void_p
from pathlib import Path

RANKS = 2
COUNT = 1000
INT32, SUM = 2, 0


class Id(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 128)]


def call(library, name, *arguments):
    result = getattr(ctypes.CDLL(library), name)(*arguments)
    assert result == 0, f"{name} gave {result}"


def cuda(name, *arguments):
    call("libcuda.so.1", name, *arguments)


def nccl(name, *arguments):
    call("libnccl.so.2", name, *arguments)


def run_rank(rank, unique):
    context, buffer, comm = c_void_p(), c_void_p(), c_void_p()
    values = (c_int * COUNT)(*(index + rank for index in range(COUNT)))
    size = c_size_t(ctypes.sizeof(values))
    cuda("cuInit", 0)
    cuda("cuDevicePrimaryCtxRetain", byref(context), rank)
    cuda("cuCtxSetCurrent", context)
    cuda("cuMemAlloc_v2", byref(buffer), size)
    cuda("cuMemcpyAsync", buffer, values, size, None)
    nccl("ncclCommInitRank", byref(comm), RANKS, Id.from_buffer_copy(unique), rank)
    nccl("ncclAllReduce", buffer, buffer, c_size_t(COUNT), INT32, SUM, comm, None)
    cuda("cuMemcpyAsync", values, buffer, size, None)
    cuda("cuStreamSynchronize", None)
    nccl("ncclCommDestroy", comm)
    assert list(values) == [2 * index + 1 for index in range(COUNT)]
    (library,) = set(re.findall(r"/\S*libbyway\S*", Path("/proc/self/maps").read_text()))
    print(f"summed by {library}\n", end="")


if __name__ == "__main__":
    unique = Id()
    nccl("ncclGetUniqueId", byref(unique))
    start = multiprocessing.get_context("spawn").Process
    ranks = [start(target=run_rank, args=(rank, bytes(unique))) for rank in range(RANKS)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    assert [rank.exitcode for rank in ranks] == [0] * RANKS
