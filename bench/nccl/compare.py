#!/usr/bin/env python3
"""Times Byway's NCCL library beside the real NCCL and beside bare floors, on one NVIDIA GPU.

The ranks are two threads. Each figure is a median over rounds, in which the libraries alternate.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

KIB, MIB = 1 << 10, 1 << 20
CALLS = ("allreduce", "allgather", "reducescatter", "alltoall", "sendrecv")
SIZES = (KIB, 64 * KIB, MIB, 16 * MIB, 256 * MIB)
SMALL_BYTES = 4 * KIB
MEAN_TARGET = 0.5
HANG_SECONDS = 60


class Cell(NamedTuple):
    """One timing. The cells of a `run` share a process."""

    run: str  # "Byway", "staged" or "NCCL"
    work: str
    size: int


class Row(NamedTuple):
    ours: Cell
    reference: Cell
    reference_name: str
    target: float | None  # the most that ours may take of the reference's time


def beside_nccl(work: str, size: int, target: float) -> Row:
    return Row(Cell("Byway", work, size), Cell("NCCL", work, size), "NCCL", target)


def beside(ours: Cell, work: str, name: str, target: float | None = None) -> Row:
    return Row(ours, ours._replace(work=work), name, target)


PLAIN_ROWS = [beside_nccl(work, size, 1.0) for work in CALLS for size in SIZES]
OTHER_ROWS = [
    *(beside_nccl("graph-allreduce", size, 0.8) for size in SIZES[:3]),
    beside(Cell("Byway", "graph-allreduce", KIB), "device-floor", "bare kernel"),
    beside(Cell("Byway", "graph-allreduce", 64 * KIB), "device-floor", "bare kernel"),
    beside(Cell("Byway", "alltoall", 256 * MIB), "sendrecv", "sendrecv", 1.2),
    beside(Cell("staged", "graph-allreduce", KIB), "pinned-floor", "bare kernel", 2.5),
    beside(Cell("staged", "graph-allreduce", 64 * KIB), "pinned-floor", "bare kernel", 1.4),
    beside(Cell("staged", "allreduce", 256 * MIB), "copies", "raw copies", 1.15),
]


def time_run(options: argparse.Namespace, run: str, cells: list[Cell]) -> list[float]:
    """The microseconds of each cell."""
    library = options.nccl if run == "NCCL" else options.byway
    most = SMALL_BYTES if options.small else max(SIZES)
    command = [options.program, library, *(f"{c.work}:{min(c.size, most)}" for c in cells)]
    settings = {"BYWAY_PATHS": "staged"} if run == "staged" else {}
    try:
        output = subprocess.check_output(
            command, env=os.environ | settings, text=True, timeout=HANG_SECONDS
        )
    except subprocess.CalledProcessError as error:
        sys.exit(f"{error.output}compare.py: the {run} run ended with status {error.returncode}")
    except subprocess.TimeoutExpired as error:
        done = (error.output or b"").count(b"us ")
        sys.exit(f"compare.py: the {run} run hangs after {done} of {' '.join(command[2:])}")
    # NCCL writes its log among the figures.
    return [float(line.split()[1]) for line in output.splitlines() if line.startswith("us ")]


def measure(options: argparse.Namespace) -> tuple[dict[Cell, float], int]:
    """Each cell's median, and the number of rounds."""
    runs: dict[str, list[Cell]] = defaultdict(list)
    for cell in dict.fromkeys(cell for row in PLAIN_ROWS + OTHER_ROWS for cell in row[:2]):
        runs[cell.run].append(cell)
    samples: dict[Cell, list[float]] = defaultdict(list)
    deadline = time.monotonic() + options.seconds
    rounds = 0
    while True:
        start = time.monotonic()
        for run, cells in runs.items():
            for cell, sample in zip(cells, time_run(options, run, cells), strict=True):
                samples[cell].append(sample)
        rounds += 1
        if 2 * time.monotonic() - start > deadline:
            return {cell: statistics.median(each) for cell, each in samples.items()}, rounds


def verdict(ratio: float, target: float | None, judged: bool) -> str:
    if target is None:
        return f"{ratio:6.2f}"
    outcome = "not judged" if not judged else "met" if ratio <= target else "MISSED"
    return f"{ratio:6.2f} {target:7.2f}  {outcome}"


def print_rows(rows: list[Row], times: dict[Cell, float], judged: bool) -> None:
    for ours, reference, name, target in rows:
        work = ours.work if ours.run == "Byway" else f"{ours.run} {ours.work}"
        size = f"{ours.size // MIB} MiB" if ours.size >= MIB else f"{ours.size // KIB} KiB"
        print(
            f"{work:22} {size:>7} {times[ours]:9.1f}  {name:11} {times[reference]:9.1f}",
            verdict(times[ours] / times[reference], target, judged),
        )


def existing_file(text: str) -> str:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"there is no file '{text}'")
    return str(Path(text).absolute())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=existing_file, help="byway-bench-nccl")
    parser.add_argument("byway", type=existing_file, help="Byway's libnccl.so.2")
    parser.add_argument("nccl", type=existing_file, help="the real one, 2.30 or later")
    parser.add_argument(
        "--seconds", type=float, default=35, help="as many rounds as fit in this, and at least one"
    )
    parser.add_argument("--small", action="store_true", help="at most 4 KiB; judges nothing")
    options = parser.parse_args()
    times, rounds = measure(options)
    judged = not options.small
    print(f"Microseconds a call, as the median of {rounds} round{'s' * (rounds > 1)}")
    if options.small:
        print(f"Every size above {SMALL_BYTES // KIB} KiB was cut to that")
    print(f"{'Work':22} {'Size':>7} {'Byway':>9}  {'Beside':21} {'Ratio':>6} {'Target':>7}")
    print_rows(PLAIN_ROWS, times, judged)
    mean = statistics.geometric_mean(times[row.ours] / times[row.reference] for row in PLAIN_ROWS)
    print(f"{'geometric mean of those':63}", verdict(mean, MEAN_TARGET, judged))
    print_rows(OTHER_ROWS, times, judged)


if __name__ == "__main__":
    main()
