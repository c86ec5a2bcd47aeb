"""use_wheel.py WHEEL: installs it in a new environment, and uses it on simulated GPUs.

scripts/bare-root runs this where there is nothing but Python.
"""

import os
import re
import signal
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WHEEL = Path(sys.argv.pop(1))


def simulated(*options):
    return (ROOT / "scripts/simulate", "--gpus", "nvidia:2", *options, "--")


class Wheel(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        folder = tempfile.TemporaryDirectory()
        cls.addClassCleanup(folder.cleanup)
        cls.venv = Path(folder.name)
        subprocess.run([sys.executable, "-m", "venv", cls.venv], check=True, timeout=300)
        install = [cls.venv / "bin/pip", "install", "-q", "--no-index", "--no-cache-dir", WHEEL]
        subprocess.run(install, check=True, timeout=300)
        (cls.prefix,) = cls.venv.glob("lib/*/site-packages/byway")

    def output(self, *command, status=0):
        kept = {name: os.environ[name] for name in ["BWSIM_BUILD"] if name in os.environ}
        result = subprocess.run(
            command,
            env=kept | {"PATH": f"{self.venv}/bin:/usr/bin:/bin", "BYWAY_IFNAME": "lo"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
        )
        self.assertEqual(result.returncode, status, result.stdout)
        return result.stdout

    def test_it_needs_only_libc(self):
        self.assertRegex(WHEEL.name, r"-py3-none-manylinux_2_34_")
        files = [file for file in self.prefix.rglob("*") if file.is_file()]
        binaries = [file for file in files if file.read_bytes().startswith(b"\x7fELF")]
        listed = self.output("ldd", *binaries)
        needed = set(re.findall(r"(\S+) =>", listed))
        self.assertEqual(needed, {"libc.so.6", "libm.so.6", "libbyway.so.0", "libnccl.so.2"})
        self.assertIn(self.prefix / "lib/byway/librccl.so.1", binaries)
        self.assertNotIn("not found", listed)

    def test_it_carries_the_licences_of_what_it_holds(self):
        licences = self.prefix.parent.glob("byway-*.dist-info/licenses/bundled/*")
        self.assertEqual(
            {file.name for file in licences}, {"expat", "hwloc", "jansson", "sodium", "yaml"}
        )

    def test_every_tool_is_on_the_path(self):
        tools = {tool.name for tool in (self.prefix / "bin").iterdir()}
        self.assertLessEqual({"byway-perf", "byway-run", "byway-status", "topo-show"}, tools)
        for tool in tools:
            self.assertIn(tool, self.output(self.venv / "bin" / tool, "--version"))

    def test_a_job_inherits_nothing_from_python(self):
        said = self.output("byway-run", "-n", "1", "sh", "-c", "env; grep SigIgn /proc/$$/status")
        self.assertNotIn("LC_CTYPE", said)
        ignored = int(re.search(r"SigIgn:\s*(\w+)", said)[1], 16)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            self.assertFalse(ignored >> (number - 1) & 1, number)

    def test_the_probe_finds_a_broken_link(self):
        self.output(*simulated(), "topo-show", "--probe", "--check")
        broken = simulated("--fault", "drop:0-1")
        self.output(*broken, "topo-show", "--probe", "--check", status=1)

    def test_byway_perf_checks_its_data(self):
        job = ("byway-run", "-n", "2", "byway-perf", "allreduce", "--sizes", "1K")
        self.assertIn("p2p", self.output(*simulated(), *job, "--memory", "gpu"))

    def test_an_nccl_job_runs_and_bypasses_a_broken_link(self):
        job = ("byway-run", "--nccl", "--", "python", ROOT / "tests/release/nccl_job.py")
        self.assertNotIn("not p2p", self.output(*simulated(), *job))
        said = self.output(*simulated("--fault", "drop:0-1"), *job)
        self.assertIn("using staged, not p2p", said)
        self.assertEqual(said.count(f"summed by {self.prefix}/lib/libbyway.so.0\n"), 2)


if __name__ == "__main__":
    unittest.main()
