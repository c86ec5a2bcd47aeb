"""The library as a whole: what it exports, where it is installed, and how it is preloaded."""

import os
import re
import sys
import tempfile
import unittest
from pathlib import Path

from harness import ToolTest, simulated

BUILD = Path(os.environ["BWSIM_BUILD"])
OURS = (BUILD / "integrations/nccl/libnccl.so.2").resolve()
REAL = Path(sys.argv.pop(1))
BOUND = str(BUILD / "tests/nccl/bound")
# When it is preloaded, a sanitized library comes before the runtime of the sanitizer.
PRELOADED = {"ASAN_OPTIONS": "verify_asan_link_order=0"}


class LibraryTest(ToolTest):
    def symbols(self, library, which):
        lines = self.expect(0, "nm", "--dynamic", which, str(library)).stdout.splitlines()
        return {line.split()[-1] for line in lines}

    def test_no_call_can_fall_through_to_the_real_library(self):
        header = re.sub(r"/\*.*?\*/", "", (REAL / "include/nccl.h").read_text(), flags=re.DOTALL)
        declared = set(re.findall(r"\b(p?nccl[A-Z]\w+)\(", header))
        self.assertLessEqual({"ncclAllReduce", "pncclCommGrow", "ncclParamDumpAll"}, declared)
        exported = self.symbols(REAL / "lib/libnccl.so.2", "--defined-only")
        ours = self.symbols(OURS, "--defined-only")
        self.assertEqual((declared | exported) - ours, set())
        self.assertEqual([name for name in ours if not re.match("p?(n|ms)ccl|_", name)], [])

    def test_it_takes_the_place_of_the_real_one(self):
        for copies, ranks in ((1, ()), (2, ("-n", "2"))):
            command = simulated(1, "byway-run", "--nccl", *ranks, "--", BOUND)
            result = self.expect(0, *command, BYWAY_LOG="info", **PRELOADED)
            for line in ("0 of 2 posted: 1 send", "1 of 2 posted: 1 receive"):
                self.assertEqual(result.stderr.count(f"byway: rank {line} (1024 bytes)\n"), copies)

    def test_without_a_gpu_it_says_so(self):
        command = simulated(1, "byway-run", "--nccl", BOUND)
        result = self.expect(1, *command, CUDA_VISIBLE_DEVICES="", **PRELOADED)
        self.assertIn("from Byway", result.stdout)
        self.assertIn("byway: nccl: ", result.stderr)
        self.assertIn("CUDA_VISIBLE_DEVICES", result.stderr)

    def test_other_preloads_stay_but_another_nccl_goes(self):
        others = f"libm.so.6 {REAL}/lib/libnccl.so.2:libdl.so.2"
        command = ("byway-run", "--nccl", BOUND, "LD_PRELOAD", "VLLM_NCCL_SO_PATH", "BYWAY_SIZE")
        result = self.expect(3, *command, LD_PRELOAD=others, ROCM_PATH="/none", **PRELOADED)
        both = f"{OURS}:{OURS.with_name('librccl.so.1')}"
        self.assertEqual(result.stdout, f"libm.so.6:libdl.so.2:{both}\n{OURS}\nunset\n")

    def test_a_command_that_cannot_run_is_named(self):
        self.expect_refusals(
            "byway-run", [("--nccl", "no command"), ("--nccl no-such", "cannot run 'no-such'")]
        )

    def test_an_installation_keeps_it_aside_and_finds_it(self):
        with tempfile.TemporaryDirectory() as folder:
            stage = Path(folder, "stage")
            self.expect(0, "meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", stage)
            (library,) = stage.rglob("libnccl.so.2")
            self.assertEqual(library.parent.name, "byway")
            self.assertTrue((library.parents[1] / "libbyway.so").exists())
            self.assertFalse(library.with_name("librccl.so.1").is_symlink())
            (launcher,) = stage.rglob("bin/byway-run")
            self.expect(0, *simulated(1, launcher, "--nccl", BOUND), **PRELOADED)

            moved = stage.rename(Path(folder, "a stage")) / launcher.relative_to(stage)
            self.assertIn("cannot preload", self.expect(1, moved, "--nccl", BOUND).stderr)
            next(Path(folder).rglob("libnccl.so.2")).unlink()
            self.assertIn("there is no", self.expect(1, moved, "--nccl", BOUND).stderr)


if __name__ == "__main__":
    unittest.main()
