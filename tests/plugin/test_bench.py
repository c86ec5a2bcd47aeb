"""The benchmark over the copying plug-in runs. No speed is judged here."""

import os
import re
import unittest
from pathlib import Path

from harness import ToolTest, simulated

PROGRAM = str(Path(os.environ["BWSIM_BUILD"]) / "bench/byway-bench-plugin")


class BenchPlugin(ToolTest):
    def test_the_figures_agree_and_the_gpu_moves_the_payload(self):
        report = self.expect(0, *simulated(1, PROGRAM, "8", "0")).stdout

        def figure(before):
            return float(re.search(before + r" (-?[\d.]+)", report)[1])

        speed = (8 << 20) / figure("times:") / 1e6
        self.assertAlmostEqual(figure("each way for each rank:"), speed, delta=0.01 + speed / 100)
        self.assertGreater(figure("copied by the GPU:"), 99)
        own = figure("one-way time:" if "through device" in report else "in device memory,")
        self.assertAlmostEqual(figure("Byway adds:"), figure("memory:") - own, delta=0.02)

    def test_bad_input_is_named(self):
        self.assertIn("a size of 1 to", self.expect(1, PROGRAM, "much").stderr)


if __name__ == "__main__":
    unittest.main()
