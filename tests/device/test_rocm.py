"""Holds Byway's HIP declarations against an installed ROCm, and checks its AMD code objects.

Usage: test_rocm.py header CLANG SOURCE_ROOT | library COUNT_GPUS | objects SOURCE_ROOT FILE...
"""

import ctypes.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from declarations import Headers, parameter_claims, skip

HEADERS = '#include <hip/hip_runtime_api.h>\n#include "tests/sim/hip_extra.h"\n'
VERSION = "BW_ROCM(HIP_VERSION_MAJOR, HIP_VERSION_MINOR)"
BY_RELEASE = ["hipIpcMemLazyEnablePeerAccess", "hipMemoryTypeHost", "hipMemoryTypeDevice"]
STRUCTS = {"bw_hip_uuid": "hipUUID", "bw_hip_ipc_handle": "hipIpcMemHandle_t"}
LATER_STRUCTS = {"bw_hip_allocation": "hipMemAllocationProp", "bw_hip_access": "hipMemAccessDesc"}


def function_claims(listing, name, parameters):
    declared = re.search(rf"\b(?:hipError_t|int)\s+{name}\s*\(([^)]*)\)", listing)
    yield str(int(bool(declared))), f"{name} is declared"
    if declared:
        yield from parameter_claims(name, parameters, declared[1])


def check_header(clang, root):
    homes = filter(None, [os.environ.get("ROCM_PATH"), "/opt/rocm", "/usr"])
    folders = [Path(home, "include") for home in homes]
    folder = next((f for f in folders if (f / "hip/hip_runtime_api.h").exists()), None)
    if not folder:
        skip("HIP's headers are not installed (libamdhip64-dev, or ROCM_PATH)")
    headers = Headers(HEADERS, clang, root, "-D__HIP_PLATFORM_AMD__", f"-I{folder}", "-w")
    listing = headers.expand(
        "#define F(name, parameters) @ #name parameters\n#define S(name, value) $ #name\n"
        "BW_HIP_FUNCTIONS(F) BW_HIP_EXTRA_FUNCTIONS(F)\n"
        "BW_HIP_CONSTANTS(S) BW_HIP_EXTRA_CONSTANTS(S)\n"
        "#if HIP_VERSION_MAJOR >= 6\n"
        "BW_HIP_LATER_FUNCTIONS(F) BW_HIP_VIRTUAL_FUNCTIONS(F) BW_HIP_LATER_CONSTANTS(S)\n"
        "#endif\nrelease HIP_VERSION_MAJOR HIP_VERSION_MINOR\n"
    )
    functions = re.findall(r'@ "(\w+)" \(([^)]*)\)', listing)
    constants = re.findall(r'\$ "(\w+)"', listing)
    if not functions or len(functions) != listing.count("@ ") or not constants:
        return "could not list the declarations"
    if "parameter 1 of hipMalloc" not in headers.failures(
        function_claims(listing, "hipMalloc", "int *, size_t")
    ):
        return "a wrong signature went unnoticed"
    major, minor = map(int, listing.split()[-2:])
    claims = [(f"(int)BW_{name} == (int){name}", name) for name in constants]
    claims += [(f"BW_{name}({VERSION}) == {name}", name) for name in BY_RELEASE]
    for ours, theirs in (STRUCTS | (LATER_STRUCTS if major >= 6 else {})).items():
        claims.append((f"sizeof(struct {ours}) == sizeof({theirs})", ours))
    for function in functions:
        claims += function_claims(listing, *function)
    print(f"{len(functions)} functions and {len(constants)} constants against HIP {major}.{minor}")
    return headers.failures(claims) or 0


def check_library(count_gpus):
    """With every GPU hidden, the real runtime binds, starts, and finds none."""
    os.environ.pop("LD_LIBRARY_PATH", None)
    if not ctypes.util.find_library("amdhip64"):
        skip("libamdhip64 is not installed")
    hidden = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "", "ZE_AFFINITY_MASK": "999"}
    result = subprocess.run(
        [count_gpus], env=os.environ | hidden, capture_output=True, text=True, check=False
    )
    return 0 if 'ROCm finds no AMD GPU, with HIP_VISIBLE_DEVICES=""' in result.stdout else result


def read_kernel(text):
    """One kernel's notes. Its arguments' fields are gathered as lists."""
    kernel = {".offset": [], ".value_kind": []}
    for key, word in re.findall(r"(\.\w+): +(\S+)", text):
        value = int(word) if word.isdigit() else word
        kernel[key] = [*kernel[key], value] if key in (".offset", ".value_kind") else value
    return kernel


def kernel_faults(kernel, threads):
    """What would make a launch, as Byway makes it, fail or stall."""
    arguments = zip(kernel[".offset"], kernel[".value_kind"], strict=True)
    passed = [(offset, kind) for offset, kind in arguments if not kind.startswith("hidden_")]
    registers = 512 if kernel[".wavefront_size"] == 64 else 1024  # of a lane, on each of 4 SIMDs
    waves = threads // kernel[".wavefront_size"] // 4
    checks = {
        "takes one struct": passed == [(0, "by_value")],
        "has at most 4 KiB of arguments": kernel[".kernarg_segment_size"] <= 4096,
        "allows a whole block": kernel[".max_flat_workgroup_size"] == threads,
        "fits a block's registers": kernel[".vgpr_count"] * waves <= registers,
        "fits the shared memory": kernel[".group_segment_fixed_size"] <= 65536,
        "has a stack of known size": kernel.get(".uses_dynamic_stack") != "true",
        # ROCr keeps a queue's scratch between launches only if it is small.
        "needs little scratch": kernel[".private_segment_fixed_size"] < 512,
    }
    return [f"{kernel['.name']} fails: {what}" for what, holds in checks.items() if not holds]


def check_objects(root, *paths):
    readelf = shutil.which("llvm-readelf")
    if not paths or not readelf:
        skip("this build has no AMD code objects" if readelf else "llvm-readelf is not installed")
    sources = "".join(
        Path(root, "device", name).read_text() for name in ("kernels/args.h", "hip/flags.h")
    )
    names = set(re.findall(r"X\((byway_\w+),", sources))
    threads = int(re.search(r"#define BW_KERNEL_THREADS (\d+)", sources)[1])
    faults = []
    for path in map(Path, paths):
        text = subprocess.check_output([readelf, "--notes", "--dyn-syms", path], text=True)
        kernels = [read_kernel(part) for part in re.split(r"\n  - (?=\.)", text)[1:]]
        found = [fault for kernel in kernels for fault in kernel_faults(kernel, threads)]
        if not re.search(rf"amdhsa.target: +amdgcn-amd-amdhsa--{path.stem}\n", text):
            found.append("it is for another target, or needs a feature")
        if not re.search(r"amdhsa.version:\s+- 1\s+- 1\n", text):
            found.append("it is not of version 4")
        if {kernel[".name"] for kernel in kernels} != names or not all(
            f" {name}.kd" in text for name in names
        ):
            found.append("it does not export every kernel")
        if re.search(r" UND \S", text):
            found.append("it has undefined symbols")
        print(f"{path.name}: {len(kernels)} kernels")
        faults += [f"{path.name}: {fault}" for fault in found]
    return "\n".join(faults) or 0


if __name__ == "__main__":
    checks = {"header": check_header, "library": check_library, "objects": check_objects}
    sys.exit(checks[sys.argv[1]](*sys.argv[2:]))
