#!/usr/bin/env python3
"""Times topo-show on generated machines of 640 GPUs and policies of 9,999 rules, or on files."""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

BUILD = Path(__file__).resolve().parent.parent / "build"
RULES = 9999
POLICY_GPUS = 256
POLICY_TARGET = 2.0  # seconds


def bus(gpu: int) -> str:
    return f"{gpu // 200:04x}:{0x10 + gpu % 200:02x}:00.0"


def write_xml(path: Path, gpus: int, kind: str, links_of: Callable[[int], str]) -> Path:
    devices = "".join(
        f'<pci busid="{bus(gpu)}" class="0x030200">'
        f'<gpu dev="{gpu}" {kind}>{links_of(gpu)}</gpu></pci>'
        for gpu in range(gpus)
    )
    path.write_text(f'<system version="1"><cpu numaid="0">{devices}</cpu></system>')
    return path


def write_properties(folder: Path, **properties: int) -> None:
    folder.mkdir(parents=True)
    (folder / "properties").write_text("".join(f"{k} {v}\n" for k, v in properties.items()))


def write_kfd(folder: Path, gpus: int, hive: int) -> Path:
    """Node 0 is a CPU. xGMI joins every two GPUs of a hive."""
    nodes = folder / "topology/nodes"
    write_properties(nodes / "0", cpu_cores_count=8, simd_count=0)
    for gpu in range(gpus):
        node, first = nodes / str(gpu + 1), gpu - gpu % hive
        place = {"domain": gpu // 200, "location_id": (0x10 + gpu % 200) << 8}
        write_properties(node, simd_count=64, hive_id=first + 1, **place)
        write_properties(node / "io_links/0", type=2, node_to=0, weight=20)
        peers = (peer for peer in range(first, min(first + hive, gpus)) if peer != gpu)
        for link, peer in enumerate(peers, 1):
            write_properties(node / f"io_links/{link}", type=11, node_to=peer + 1, weight=15)
    return folder


def generate(folder: Path, gpus: int, tool: Path) -> Iterator[tuple[str, Path]]:
    def mesh(gpu: int) -> str:
        peers = (peer for peer in range(gpus) if peer != gpu)
        return "".join(f'<xgmi target="{bus(p)}" count="1" tclass="0x030200"/>' for p in peers)

    switch = '<nvlink target="fffffff:ff:ff.0" count="18" tclass="0x068000"/>'
    yield "NVSwitch, NCCL XML", write_xml(folder / "nccl.xml", gpus, 'sm="90"', lambda _: switch)
    xml = write_xml(folder / "rccl.xml", gpus, 'gcn="gfx942"', mesh)
    yield "full mesh, RCCL XML", xml
    show(tool, xml, "--save", str(folder / "saved.json"))
    yield "full mesh, snapshot", folder / "saved.json"
    yield "hives of 64, KFD", write_kfd(folder / "hives", gpus, 64)
    yield "full mesh, KFD", write_kfd(folder / "mesh", gpus, gpus)


def write_named_gpus(folder: Path, tool: Path) -> Path:
    """A snapshot, in which the host and the GPUs have names for rules to match."""
    path = folder / "named.json"
    xml = write_xml(folder / "named.xml", POLICY_GPUS, 'sm="90"', lambda _: "")
    show(tool, xml, "--save", str(path))
    snapshot = json.loads(path.read_text())
    snapshot["host"] = "node17.example.org"
    for index, gpu in enumerate(snapshot["gpus"]):
        gpu |= {"name": f"NVIDIA H100 rev {index % 4}", "uuid": f"GPU-a{index:03x}beef-0123-4567"}
    path.write_text(json.dumps(snapshot))
    return path


def policies(folder: Path) -> Iterator[tuple[str, Path]]:
    def quoted(gpu: int) -> str:
        return f'"{bus(gpu % (2 * POLICY_GPUS))}"'

    def many(key: str, prefix: str, suffix: str = "") -> Callable[[int], str]:
        return lambda n: f"{key}: [{','.join(f'{prefix}{7 * n + i:x}{suffix}' for i in range(7))}]"

    matches: dict[str, Callable[[int], str]] = {
        "all matching": lambda _: "vendor: nvidia",
        "hosts": lambda n: f'host: "node[{n}-{n + 9}]"',
        "host globs": many("host", "x*", "*"),
        "models": many("model", "N*", "*"),
        "bus ids": lambda n: f"gpus: {quoted(n)}",
        "UUIDs": many("gpus", "a00"),
        "between": lambda n: f"between: [{quoted(n)}, {quoted(n // 7)}]",
        "ranks": lambda n: f"ranks: {n}, link: pcie",
    }
    kinds = list(matches.values())
    matches["mixed"] = lambda n: kinds[n % len(kinds)](n)
    for name, match in matches.items():
        path = folder / f"{name}.yaml"
        rules = (f"- {{match: {{{match(n)}}}, deny: p2p}}\n" for n in range(RULES))
        path.write_text("rules:\n" + "".join(rules))
        yield name, path


def show(tool: Path, machine: Path, *options: str) -> float:
    """Returns the seconds that it took."""
    start = time.perf_counter()
    status = subprocess.call([tool, "--input", machine, *options], stdout=subprocess.DEVNULL)
    if status != 0:
        raise SystemExit(f"topo-show failed on {machine}")
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="topology files or KFD folders")
    parser.add_argument("--build", type=Path, default=BUILD, help="the build to measure")
    parser.add_argument("--gpus", type=int, default=640, help="in each generated machine")
    parser.add_argument("--rounds", type=int, default=5, help="of which the median is shown")
    arguments = parser.parse_args()
    tool = arguments.build / "tools/topo-show"
    if not tool.is_file():
        parser.error(f"there is no {tool}; build Byway first, or give --build")
    if arguments.rounds < 1 or arguments.gpus < 1:
        parser.error("--rounds and --gpus must be at least 1")

    def report(name: str, machine: Path, *options: str) -> float:
        table, as_json = (
            statistics.median(show(tool, machine, *options, *view) for _ in range(arguments.rounds))
            for view in ((), ("--format", "json"))
        )
        print(f"{name}: table {table:.3f} s, JSON {as_json:.3f} s", flush=True)
        return max(table, as_json)

    with tempfile.TemporaryDirectory() as folder:
        given = [(str(path), path) for path in arguments.files]
        for name, machine in given or generate(Path(folder), arguments.gpus, tool):
            report(name, machine)
        if given:
            return
        machine = write_named_gpus(Path(folder), tool)
        slowest = max(
            report(f"{POLICY_GPUS} GPUs, {RULES} rules, {name}", machine, "--policy", str(policy))
            for name, policy in policies(Path(folder))
        )
        verdict = "met" if slowest <= POLICY_TARGET else "missed"
        print(f"The slowest policy took {slowest:.3f} s, of {POLICY_TARGET:g} allowed: {verdict}")


if __name__ == "__main__":
    main()
