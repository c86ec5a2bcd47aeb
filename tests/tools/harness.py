"""Runs the built tools as a user would. Meson puts them on the PATH."""

import json
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

# No test depends on how long something takes. This only keeps a hang from lasting for ever.
PATIENCE = 100

# Whose GPUs are simulated, and the variable that selects among them by number.
VENDOR = os.environ.get("TEST_VENDOR", "nvidia")
MASKS = {
    "nvidia": "CUDA_VISIBLE_DEVICES",
    "amd": "HIP_VISIBLE_DEVICES",
    "intel": "ZE_AFFINITY_MASK",
}
MASK = MASKS[VENDOR]


def environment(**variables):
    """The caller's environment, without any Byway or GPU settings of their own."""
    theirs = ("BYWAY_", "NCCL_", "ROCR_VISIBLE_DEVICES", *MASKS.values())
    kept = {k: v for k, v in os.environ.items() if not k.startswith(theirs)}
    return kept | {"BYWAY_IFNAME": "lo", "BYWAY_NCCL_CONF": "0"} | variables


def run(*command, stdin="", **variables):
    return subprocess.run(
        command,
        input=stdin,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        env=environment(**variables),
        check=False,
    )


def ranks(count, *command):
    return ("byway-run", "-n", str(count), "--", *command)


def simulated(gpus, *command, fault=None):
    faults = ("--fault", fault) if fault else ()
    return ("simulate", "--gpus", f"{VENDOR}:{gpus}", *faults, "--", *command)


def with_etc(folder, *command):
    """The command sees `folder` as /etc, and no daemon that could look names up for it."""
    script = 'mount --bind "$0" /etc && mount -t tmpfs none /run && exec "$@"'
    if os.path.exists("/etc/ld.so.cache") and not Path(folder, "ld.so.cache").exists():
        shutil.copy("/etc/ld.so.cache", folder)
    private = ("unshare", "--map-root-user", "--mount")
    return (*private, "sh", "-c", script, str(folder), *command)


def warnings(result):
    return [line for line in result.stderr.splitlines() if line.startswith("byway: ")]


class ToolTest(unittest.TestCase):
    def expect(self, status, *command, **keywords):
        result = run(*command, **keywords)
        self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        return result

    def report(self, *command, **variables):
        return json.loads(self.expect(0, *command, "--json", **variables).stdout)

    def pairs(self, result):
        """From the JSON of a byway-perf, whose data must have been right."""
        report = json.loads(result.stdout)
        self.assertEqual({entry["wrong"] for entry in report["results"]}, {0})
        return {(pair["a"], pair["b"]): pair for pair in report["paths"]}

    def new_folder(self):
        """It is removed when the test ends."""
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        return Path(folder.name)

    def expect_refusals(self, tool, cases):
        for arguments, message in cases:
            with self.subTest(arguments):
                result = self.expect(2, tool, *arguments.split())
                self.assertIn(message, result.stderr)
                self.assertEqual(result.stdout, "")

    def expect_help_and_version(self, tool):
        self.assertIn(f"Usage: {tool}", self.expect(0, tool, "--help").stdout)
        self.assertRegex(self.expect(0, tool, "--version").stdout, rf"^{tool} \d+\.\d+\.\d+\n$")

    def start(self, *command, **variables):
        """A launcher in the background, which is killed, and so its ranks, when the test ends."""
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env=environment(**variables),
        )
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process
