"""NCCL's files and variables, which must mean here what they mean there."""

import json
import os
import socket
import unittest

from harness import ranks, run, warnings, with_etc
from machines import TopoTest

JSON = ("topo-show", "--settings", "--format", "json")
JOB = ranks(2, "byway-perf", "barrier", "--iters", "1")
NAMESPACES = run("unshare", "--map-root-user", "--mount", "true").returncode == 0


@unittest.skipUnless(NAMESPACES, "it needs user namespaces, to have an /etc of its own")
class Files(TopoTest):
    def isolated(self, *command, **variables):
        (self.folder / "etc").mkdir(exist_ok=True)
        variables = {"BYWAY_NCCL_CONF": "", "HOME": str(self.folder)} | variables
        return self.expect(0, *with_etc(self.folder / "etc", *command), **variables)

    def given(self, **variables):
        """The value and source of those of NCCL's variables that are set."""
        report = json.loads(self.isolated(*JSON, **variables).stdout)
        self.ignored = {(entry["variable"], entry["from"]) for entry in report["ignored"]}
        return {
            s["variable"].removeprefix("NCCL_"): (s["value"], s["from"])
            for s in report["settings"]
            if s["variable"].startswith("NCCL_") and s["from"] not in (None, "default")
        }

    def test_the_environment_then_the_user_s_file_then_the_system_s(self):
        self.file("NCCL_IB_TC=1\nNCCL_IB_SL=1\nNCCL_IB_HCA==mlx5_0\nNCCL_NET=IB", "etc/nccl.conf")
        home = self.file("NCCL_IB_TC=2\nNCCL_IB_SL=2\nNCCL_IB_SL=4\n", ".nccl.conf")
        named = self.file("# a comment\r\n\r\nNCCL_IB_TC=5\r\n", "named.conf")
        hca = {"IB_HCA": ("=mlx5_0", "/etc/nccl.conf:3")}
        self.assertEqual(
            self.given(NCCL_IB_TC="3", NCCL_NET=""),
            hca | {"IB_TC": ("3", "environment"), "IB_SL": ("2", f"{home}:2")},
        )
        self.assertIn(("NCCL_IB_SL", f"{home}:3"), self.ignored)
        found = self.given(NCCL_CONF_FILE=str(named))
        self.assertEqual(found["IB_TC"], ("5", f"{named}:3"))
        self.assertEqual(found["IB_SL"], ("1", "/etc/nccl.conf:2"))
        self.assertEqual(self.given(BYWAY_NCCL_CONF="0"), {})

    def test_a_job_obeys_the_file_and_says_where_the_rule_is(self):
        self.file("NCCL_SHM_DISABLE=1\n", "etc/nccl.conf")
        self.assertEqual(self.pairs(self.isolated(*JOB, "--json"))[0, 1]["path"], "tcp")
        shown = self.isolated("topo-show", "--settings").stdout
        self.assertIn("NCCL_SHM_DISABLE=1 (/etc/nccl.conf:1)", shown)

    def test_what_is_ignored_is_listed(self):
        self.file("FI_PROVIDER=efa\nBYWAY_PATHS=none\n", "etc/nccl.conf")
        self.given(NCCL_ALGO="Ring")
        in_file = {("FI_PROVIDER", "/etc/nccl.conf:1"), ("BYWAY_PATHS", "/etc/nccl.conf:2")}
        self.assertEqual(self.ignored, in_file | {("NCCL_ALGO", "environment")})
        shown = self.isolated("topo-show", "--settings").stdout
        self.assertRegex(shown, "FI_PROVIDER +/etc/nccl.conf:1 .*plug-in may")

    def test_what_nccl_passes_over_is_a_warning(self):
        for text in ("export NCCL_NET=IB", " NCCL_NET=IB", "NCCL_NET = IB", "\ufeffNCCL_NET=IB"):
            path = self.file(f"{text}\n".encode(), ".nccl.conf")
            result = self.isolated(*JSON)
            self.assertNotIn('"IB"', result.stdout)
            self.assertIn(f"{path}:1: ignoring this line", result.stderr)
        self.assertIn("gone: cannot read", self.isolated(*JSON, NCCL_CONF_FILE="/gone").stderr)


class Values(TopoTest):
    def test_no_value_stops_a_job(self):
        for name, value, in_effect, remark in [
            ("NCCL_IB_TC", "106 # lossless", True, "read as 106"),
            ("NCCL_IB_TC", "300", False, "ignored: it is above 255"),
            ("NCCL_IB_DISABLE", "true", True, "read as 0"),
            ("NCCL_P2P_LEVEL", "FAR", False, "ignored"),
            ("NCCL_DEBUG", "LOUD", False, "ignored"),
            ("NCCL_IB_HCA", "^=mlx5_8,^=mlx5_14", True, "matches nothing"),
            ("NCCL_IB_HCA", ",", False, "names no device"),
        ]:
            with self.subTest(f"{name}={value}"):
                result = self.expect(0, *JSON, **{name: value})
                (found,) = (s for s in json.loads(result.stdout)["settings"] if s["remark"])
                self.assertEqual((found["variable"], found["in_effect"]), (name, in_effect))
                (warning,) = warnings(result)
                self.assertIn(f"{name}={value} (environment): ", warning)
                self.assertIn(remark, warning)


class Log(TopoTest):
    def test_nccl_debug_sets_the_level_unless_byway_log_does(self):
        self.assertEqual(self.expect(0, *JOB, NCCL_DEBUG="VERSION").stderr.count("\n"), 1)
        self.assertIn("posted", self.expect(0, *JOB, NCCL_DEBUG="info").stderr)
        self.assertEqual(self.expect(0, *JOB, NCCL_DEBUG="INFO", BYWAY_LOG="error").stderr, "")

    def test_each_rank_has_a_file_and_warnings_still_reach_stderr(self):
        pattern = {"NCCL_DEBUG_FILE": str(self.folder / "%h.%p.100%%")}
        self.expect(0, *JOB, NCCL_DEBUG="VERSION", **pattern)
        self.assertEqual(os.listdir(self.folder), [])
        said = self.expect(0, *JOB, NCCL_DEBUG="INFO", NCCL_IB_SL="99", **pattern).stderr
        self.assertEqual((said.count("NCCL_IB_SL=99"), said.count("posted")), (2, 0))
        files = list(self.folder.glob(f"{socket.gethostname().split('.')[0]}.[0-9]*.100%"))
        self.assertEqual(len(files), 2)
        for file in files:
            self.assertRegex(file.read_text(), "(?s)NCCL_IB_SL=99.*posted")

    def test_a_file_that_cannot_be_written_loses_no_line(self):
        for path in (self.folder / "absent/log", "/dev/full", "/dev/stderr"):
            said = self.expect(0, *JOB, NCCL_DEBUG="INFO", NCCL_DEBUG_FILE=str(path)).stderr
            self.assertEqual(said.count("posted"), 2, said)


if __name__ == "__main__":
    unittest.main()
