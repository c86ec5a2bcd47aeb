"""Writes each fuzz target's first inputs, from the samples that the tests and the docs have."""

import re
import struct
import sys
import tempfile
from pathlib import Path

import machines

ROOT = Path(__file__).resolve().parents[2]
STEPS = re.findall(r"X\((\w+)\)", (ROOT / "transport/bootstrap/control_socket.h").read_text())


def policy():
    pages = (page.read_text() for page in sorted(ROOT.glob("docs/*.md")))
    blocks = re.findall(r"```yaml\n(.*?)```", "".join(pages), re.DOTALL)
    return [*blocks, (ROOT / "tests/formats/policy-1.yaml").read_text()]


def kfd():
    gpus = [{"location_id": n << 8, "unique_id": n, "hive_id": 7} for n in (3, 4)]
    gpus.append({"location_id": 1025, "gfx_target_version": 90402, "domain": 0})
    with tempfile.TemporaryDirectory() as folder:
        nodes = Path(machines.write_kfd(folder, gpus, [(0, 1, 15)]), "topology/nodes")
        return "".join(
            f"@{file.parent.relative_to(nodes)}\n{file.read_text()}".replace("/io_links", "")
            for file in sorted(nodes.rglob("properties"))
        )


def topology():
    rows = [[0, 0, 20000, 0], [0] * 4, [20000, 0, 0, 0], [0] * 4]
    tiles = machines.hwloc_matrix("XeLinkBandwidth", ["1", "2", "3", "4"], rows)
    links = machines.hwloc_matrix("NVLinkBandwidth", ["OSDev:1", "OSDev:2"], [[0, 50000]] * 2)
    return [
        machines.pcie_box(),
        machines.nccl(machines.nccl_gpu(0)).encode("utf-16"),
        machines.nvidia_box(2, matrices=links),
        machines.amd_box(),
        machines.intel_box(tiles),
        kfd(),
        (ROOT / "tests/formats/snapshot-1.json").read_text(),
    ]


def masks():
    page = (ROOT / "docs/settings.md").read_text()
    settings = re.findall(r"^\| `(\w+)` \|[^|]*\|(?:.*?`(.*?)`)?", page, re.MULTILINE)
    return [
        *(f"{name}={value or 1}" for name, value in settings),
        "BYWAY_ROOT=[::1]:29500",
        "CUDA_VISIBLE_DEVICES=1,0,-1\nCUDA_DEVICE_ORDER=PCI_BUS_ID",
        "CUDA_VISIBLE_DEVICES=GPU-ab00,MIG-GPU-ab01/1/0",
        "ROCR_VISIBLE_DEVICES=GPU-ab00000011112222,1\nHIP_VISIBLE_DEVICES=1",
        "ZE_AFFINITY_MASK=0.1,1\nZE_FLAT_DEVICE_HIERARCHY=COMPOSITE",
    ]


def cache():
    trials = [(1, 21.5, 12.0, b"", b""), (2, 0, 0, b"data-lost", b"the data did not arrive")]
    packed = [struct.pack("idd32s192s", *trial) for trial in trials]
    return [b"\1" + trial for trial in packed] + [bytes(17) + packed[0]]


def wire():
    """The bodies' sizes are C's business: one in each of these series is right."""
    frames = [
        b"m\xff" + struct.pack("III", STEPS.index(step), 0, size) + bytes(size)
        for step, sizes in {
            "PEER_INFO": range(640, 768, 8),
            "ANNOUNCE": range(1216, 1344, 8),
        }.items()
        for size in sizes
    ]
    an_id = b"BYW1" + bytes(48) + b"\4\1\2\x7f\0\0\1"
    return [b"i\0" + an_id, b"v\7" + bytes(64), b"l\x3f" + bytes(64), *frames]


def group():
    """Each plot unharmed, and the start of each kind of message damaged."""
    plots = {"NOTICE": 4, "FLOOD": 3, "GATHER": 8}
    sent = "PEER_INFO NOTICE ANNOUNCE PEER_INFOS HELLO FLOOD".split()
    sent += "GATHER GOODBYE FACTS RULING WROTE VERDICT".split()
    edits = [(plots.get(step, 0), STEPS.index(step)) for step in sent] + [(1, 31)]
    return [bytes([plot]) for plot in (0, 1, 3, 4, 9)] + [
        struct.pack("<BBBHB3B", plot, step, 255, offset, length, 255, 127, 255)
        for plot, step in edits
        for offset, length in ((0, 4), (16, 255))
    ]


if __name__ == "__main__":
    for target in (policy, topology, masks, cache, wire, group):
        folder = Path(sys.argv[1], target.__name__)
        folder.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(target()):
            (folder / f"seed-{number}").write_bytes(
                seed.encode() if isinstance(seed, str) else seed
            )
