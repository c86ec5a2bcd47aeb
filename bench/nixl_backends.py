"""Times NIXL's back ends BYWAY and UCX on host memory between two processes, in alternating rounds.

It needs NIXL's wheel, and moves to a network namespace that has only loopback.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import time
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

KIB = 1 << 10
REGION = 256 * KIB * KIB
# Pieces, their size, and the least that Byway may reach of UCX's speed, by network.
LISTS = [
    (4096, 4 * KIB, {"host": 2.0, "tcp": 1.2}),
    (4096, 32 * KIB, {"host": 2.0, "tcp": 1.2}),
    (1, 64 * KIB * KIB, {"host": 1.0}),
]
ROWS = [(*each, operation) for each in LISTS for operation in ("READ", "WRITE")]
VARIABLES = {"host": {}, "tcp": {"BYWAY_PATHS": "tcp", "UCX_TLS": "tcp"}}
BACKENDS = ("BYWAY", "UCX")


def isolate() -> None:
    if "HAS_ONLY_LOOPBACK" not in os.environ:
        script = 'ip link set lo up && HAS_ONLY_LOOPBACK=1 exec "$@"'
        private = ["unshare", "--map-root-user", "--net", "sh", "-c", script, "sh"]
        os.execvp("unshare", [*private, sys.executable, *sys.argv])


def chosen(side: int, count: int, size: int) -> Any:
    """Which of the region's blocks of that size a side's list names."""
    return np.random.default_rng(side).permutation(REGION // size)[:count].astype(np.int32)


class Process:
    """Side 0 posts. Side 1 makes no call of NIXL's meanwhile."""

    def __init__(self, side: int, backend: str, pipe: Connection) -> None:
        from nixl import nixl_agent, nixl_agent_config

        self.side, self.pipe = side, pipe
        self.agent = nixl_agent(str(side), nixl_agent_config(backends=[backend]))
        self.memory = np.ones(REGION // 8, np.uint64)
        self.agent.register_memory([(self.memory.ctypes.data, REGION, 0, "")], "DRAM")
        pipe.send((self.agent.get_agent_metadata(), self.memory.ctypes.data))
        metadata, self.theirs = pipe.recv()
        self.other = self.agent.add_remote_agent(metadata)

    def meet(self) -> None:
        self.pipe.send(None)
        self.pipe.recv()

    def prepare(self, name: str, base: int, size: int) -> Any:
        rows = np.zeros((REGION // size, 3), np.uint64)
        rows[:, 0] = np.arange(base, base + REGION, size)
        rows[:, 1] = size
        return self.agent.prep_xfer_dlist(name, rows, "DRAM")

    def time(self, operation: str, count: int, size: int, seconds: float) -> float:
        """In GB/s, with the calls that vLLM makes for each request."""
        local = self.prepare("NIXL_INIT_AGENT", self.memory.ctypes.data, size)
        remote = self.prepare(self.other, self.theirs, size)
        here, there = chosen(0, count, size), chosen(1, count, size)

        def transfer() -> None:
            request = self.agent.make_prepped_xfer(operation, local, here, remote, there)
            state = self.agent.transfer(request)
            while state == "PROC":
                state = self.agent.check_xfer_state(request)
            self.agent.release_xfer_handle(request)

        transfer()
        start, done = time.perf_counter(), 0
        while done < 2 or time.perf_counter() - start < seconds:
            transfer()
            done += 1
        return done * count * size / (time.perf_counter() - start) / 1e9

    def measure(self, row: int, seconds: float) -> float:
        count, size, _, operation = ROWS[row]
        blocks = self.memory.reshape(-1, size // 8)
        mine = chosen(self.side, count, size)
        data = np.arange(count * size // 8, dtype=np.uint64).reshape(count, -1)
        data += (row + 1) << 32
        is_source = (operation == "WRITE") == (self.side == 0)
        if is_source:
            blocks[mine] = data
        self.meet()
        speed = self.time(operation, count, size, seconds) if self.side == 0 else 0
        self.meet()
        if not is_source and not np.array_equal(blocks[mine], data):
            raise SystemExit(f"wrong data after a {operation} of {count} pieces of {size} bytes")
        return speed


def run(side: int, backend: str, network: str, options: Any, pipe: Connection, out: Any) -> None:
    os.environ.update(VARIABLES[network], NIXL_LOG_LEVEL="WARN")
    os.environ.pop("NIXL_PLUGIN_DIR", None)
    if backend == "BYWAY":
        os.environ["NIXL_PLUGIN_DIR"] = options.folder
    process = Process(side, backend, pipe)
    for row in range(len(ROWS)):
        speed = process.measure(row, options.seconds)
        if side == 0:
            out[row] = speed
    process.meet()


def one_round(backend: str, network: str, options: Any) -> list[float]:
    """In new processes, so that no thread of the other back end runs."""
    context = multiprocessing.get_context("fork")
    out = context.RawArray("d", len(ROWS))
    processes = [
        context.Process(target=run, args=(side, backend, network, options, pipe, out), daemon=True)
        for side, pipe in enumerate(context.Pipe())
    ]
    for process in processes:
        process.start()
    while alive := [process.sentinel for process in processes if process.is_alive()]:
        multiprocessing.connection.wait(alive)
        if any(process.exitcode for process in processes):
            break
    if any(process.exitcode for process in processes):
        raise SystemExit(f"{backend} failed")
    return list(out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="the folder of libplugin_BYWAY.so")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.2, help="for each row in each round")
    parser.add_argument("--networks", nargs="+", choices=list(VARIABLES), default=list(VARIABLES))
    options = parser.parse_args()
    isolate()
    for network in options.networks:
        rounds = [[one_round(b, network, options) for b in BACKENDS] for _ in range(options.rounds)]
        for row, (count, size, targets, operation) in enumerate(ROWS):
            line = f"{network:4} {operation:5} {count:4} x {size // KIB:5} KiB:"
            medians = []
            for column, backend in enumerate(BACKENDS):
                speeds = [each[column][row] for each in rounds]
                medians.append(statistics.median(speeds))
                line += f" {backend} {medians[-1]:.2f} GB/s ({min(speeds):.2f}-{max(speeds):.2f}),"
            ratio = medians[0] / medians[1]
            line += f" ratio {ratio:.2f}"
            if target := targets.get(network):
                line += f"; at least {target}: {'met' if ratio >= target else 'MISSED'}"
            print(line, flush=True)


if __name__ == "__main__":
    main()
