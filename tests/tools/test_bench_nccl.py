"""The comparison with NCCL runs, with Byway's library in both places. No figure is judged here."""

import os
import re
import statistics
import unittest
from pathlib import Path

from harness import ToolTest, simulated

COMPARE = str(Path(__file__).resolve().parents[2] / "bench/nccl/compare.py")
BUILD = Path(os.environ["BWSIM_BUILD"])
PROGRAM = str(BUILD / "bench/byway-bench-nccl")
LIBRARY = str(BUILD / "integrations/nccl/libnccl.so.2")


class BenchNccl(ToolTest):
    def test_every_row_has_its_ratio(self):
        command = (COMPARE, PROGRAM, LIBRARY, LIBRARY, "--small", "--seconds", "0")
        table = self.expect(0, *simulated(1, *command)).stdout
        rows = re.findall(r"iB +([\d.]+)  \D+([\d.]+) +([\d.]+)", table)
        self.assertEqual(len(rows), 34, table)
        ratios = [float(ours) / float(reference) for ours, reference, _ in rows]
        for ratio, (*_, printed) in zip(ratios, rows, strict=True):
            self.assertAlmostEqual(float(printed), ratio, delta=0.01 + ratio / 10)
        mean = statistics.geometric_mean(ratios[:25])
        printed = re.search(r"geometric mean\D+([\d.]+)", table)[1]
        self.assertAlmostEqual(float(printed), mean, delta=0.01 + mean / 10)
        self.assertNotRegex(table, "met$|MISSED")

    def test_bad_input_is_named(self):
        for arguments, message in [
            ((LIBRARY, "gossip:8"), "no work named 'gossip'"),
            ((LIBRARY, "allreduce"), "needs a size"),
            ((LIBRARY, "pinned-floor:1048576"), "at most"),
            (("libm.so.6", "allreduce:8"), "lacks ncclGetUniqueId"),
        ]:
            self.assertIn(message, self.expect(1, *simulated(1, PROGRAM, *arguments)).stderr)
        self.assertIn("no file", self.expect(2, COMPARE, PROGRAM, LIBRARY, "/absent").stderr)


if __name__ == "__main__":
    unittest.main()
