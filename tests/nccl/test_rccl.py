"""The ways in which programs for AMD GPUs find RCCL, each of which must lead to Byway."""

import os
import shutil
import sys
import unittest
from pathlib import Path

from harness import ToolTest

BUILD = Path(os.environ["BWSIM_BUILD"])
HERE = BUILD / "tests/nccl"
OURS = (BUILD / "integrations/nccl").resolve()
# When it is preloaded, a sanitized library comes before the runtime of the sanitizer.
PRELOADED = {"ASAN_OPTIONS": "verify_asan_link_order=0", "ROCM_PATH": "/nonexistent"}
PRELOADED["LD_LIBRARY_PATH"] = ""  # Meson puts the library's folder there
RCCL_ALONE = """
    ncclAllToAll ncclAllToAllv ncclAlltoAllv ncclAllReduceWithBias pncclAllToAllv
    mscclLoadAlgo mscclRunAlgo mscclUnloadAlgo
""".split()


class RcclTest(ToolTest):
    def exchange(self, gpus, *command, **variables):
        launcher = ("simulate", "--gpus", gpus, "--", "byway-run", "--nccl")
        result = self.expect(0, *launcher, *command, BYWAY_LOG="info", **PRELOADED | variables)
        self.assertEqual(result.stdout, "GPU 1: 1 11\nGPU 0: 2 12\n")
        self.assertIn("rank 0 <-> rank 1: using p2p", result.stderr)

    def test_a_wheel_brings_its_own_rccl_and_hip(self):
        runtime = self.new_folder() / "libamdhip64.so"
        shutil.copy(BUILD / "tests/sim/libamdhip64.so.7", runtime)
        # Only the program loads that runtime, and no search finds it.
        script = 'unset LD_LIBRARY_PATH; exec "$0" --preload "$1" "$2"'
        headers = self.expect(0, "readelf", "--program-headers", HERE / "hip-wheel").stdout
        loader = headers.split("interpreter: ")[1].split("]")[0]
        # A stack of two frames confines the suppression to what the loader allocates itself.
        suppressions = Path(__file__).with_name("loader.supp")
        leaky = {"LSAN_OPTIONS": f"malloc_context_size=2:suppressions={suppressions}"}
        self.exchange("amd:2", "sh", "-c", script, loader, runtime, HERE / "hip-wheel", **leaky)

    def test_an_installed_rccl_still_brings_its_libraries(self):
        rocm = self.new_folder()
        (rocm / "lib").symlink_to(HERE)
        self.exchange("amd:2", HERE / "hip-rocm", ROCM_PATH=str(rocm))

    def test_a_preloaded_rccl_goes_behind(self):
        self.exchange("amd:2", HERE / "hip-rocm", LD_PRELOAD=str(HERE / "librccl.so.1"))

    def test_the_hosts_nvidia_gpus_do_not_count(self):
        self.exchange("nvidia:1,amd:2", HERE / "hip-wheel")

    def test_it_opens_by_name_as_vllm_and_sglang_open_it(self):
        script = """
import ctypes, os, sys
names = ["librccl.so.1", os.environ["VLLM_NCCL_SO_PATH"], os.environ["SGLANG_NCCL_SO_PATH"]]
for library in map(ctypes.CDLL, names):
    library.ncclGetErrorString.restype = ctypes.c_char_p
    print(b"from Byway" in library.ncclGetErrorString(2), all(library[n] for n in sys.argv[1:]))
"""
        command = ("byway-run", "--nccl", sys.executable, "-c", script, *RCCL_ALONE)
        self.assertEqual(self.expect(0, *command, **PRELOADED).stdout, "True True\n" * 3)

    def test_it_has_the_dump_that_pytorch_links(self):
        listing = self.expect(0, "nm", "--dynamic", "--demangle", OURS / "libnccl.so.2").stdout
        self.assertRegex(listing, r" T ncclCommDump\(ncclComm\*, std::unordered_map<.*>&\)\n")


if __name__ == "__main__":
    unittest.main()
