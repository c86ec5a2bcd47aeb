"""Every row of the benchmark runs, at small sizes. No figure is held against a target here."""

import json
import os
import statistics
import tempfile
import unittest
import xml.etree.ElementTree as ET
from pathlib import Path

from harness import ToolTest, simulated

RUN = Path(__file__).resolve().parents[2] / "bench" / "run"
BENCH = (str(RUN), "--build", os.environ["BWSIM_BUILD"], "--no-build")
SMALL = (*BENCH, "--small", "--seconds", "0.005", "--limit", "90")


class Bench(ToolTest):
    def check(self, rows, count, optional=()):
        self.assertEqual(len(rows), count)
        for row in rows:
            self.assertEqual(row["verdict"], "not judged", row)
            for contender in row["contenders"]:
                if contender["name"] not in optional:
                    median = statistics.median(contender["samples"])
                    self.assertAlmostEqual(contender["median"], median, delta=median / 1000)

    def check_ratios(self, rows):
        for row in rows:
            best = min if row["unit"] == "us" else max
            references = [c["median"] for c in row["contenders"] if c["reference"] and c["samples"]]
            if not references:
                self.assertIsNone(row["bound"])
                continue
            ratio = row["contenders"][0]["median"] / best(references)
            self.assertAlmostEqual(row["ratio"], ratio, delta=ratio / 1000)

    def test_a_sweep_is_plotted(self):
        command = (*SMALL, "--rounds", "1", "--sweep", "2", "host-8")
        report = self.report(*command, ASAN_OPTIONS="detect_leaks=0")
        self.assertEqual([row["bytes"] for row in report["rows"]], [8, 64])
        report["host"]["processor"] = "<a & b>"
        with tempfile.NamedTemporaryFile("w") as file:
            json.dump(report, file)
            file.flush()
            drawing = ET.fromstring(self.expect(0, str(RUN.with_name("plot.py")), file.name).stdout)
        lines = [line.get("points").split() for line in drawing.findall(".//{*}polyline")]
        self.assertEqual([len(points) for points in lines], [2, 2, 2])
        self.assertRegex(" ".join(drawing.itertext()), "(?s)Byway.*Open MPI.*<a & b>")
        self.assertIn("no JSON", self.expect(2, str(RUN.with_name("plot.py")), str(RUN)).stderr)

    def test_host_rows(self):
        command = (*SMALL, "--rounds", "2", "host-8", "host-64m", "allreduce-host-1m")
        # Open MPI does not free all that it allocates.
        rows = self.report(*command, ASAN_OPTIONS="detect_leaks=0")["rows"]
        self.check(rows, 3)
        self.check_ratios(rows)

    def test_tcp_rows(self):
        rows = self.report(*SMALL, "--rounds", "2", "tcp", ASAN_OPTIONS="detect_leaks=0")["rows"]
        self.check(rows, 3)
        self.check_ratios(rows)

    def test_gpu_rows_on_the_simulator(self):
        rows = self.report(*simulated(1, *SMALL, "--rounds", "2", "gpu"))["rows"]
        self.check(rows, 16, optional=["UCX"])
        self.check_ratios(rows)
        self.assertTrue(all(row["simulated"] for row in rows))

    def test_agent_rows_on_the_simulator(self):
        rows = self.report(*simulated(1, *SMALL, "--rounds", "2", "agent"))["rows"]
        self.check(rows, 9)
        self.check_ratios(rows)
        for row in rows:
            self.assertGreater(row["post_us"]["median"], 0)
            self.assertEqual(row["post_us"]["verdict"], "not judged")

    def test_group_rows(self):
        chosen = ("crowd", "idle", "pinned-memory", "form")
        self.check(self.report(*SMALL, "--rounds", "1", *chosen)["rows"], 4)

    def test_a_row_gives_up_at_its_limit(self):
        command = (*SMALL, "--seconds", "1000", "--limit", "1", "processes-1k")
        self.assertRegex(self.expect(1, *simulated(1, *command)).stdout, "failed: .* after 1 s")

    def test_without_a_gpu_the_row_says_so(self):
        result = self.expect(1, *SMALL, "threads-1k", CUDA_VISIBLE_DEVICES="")
        self.assertRegex(result.stdout, "skipped: .*(GPU|CUDA|driver)")

    def test_an_unknown_row_is_refused(self):
        self.assertIn("no row or set 'fastest'", self.expect(2, *BENCH, "fastest").stderr)


if __name__ == "__main__":
    unittest.main()
