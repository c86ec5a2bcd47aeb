"""byway-run, with shell commands as ranks."""

import fcntl
import os
import select
import signal
import subprocess
import sys
import unittest

from harness import PATIENCE, ToolTest, ranks

BIND_ROOT = """
import os, socket
host, port = os.environ["BYWAY_ROOT"].split(":")
with socket.socket() as stranger:
    try:
        stranger.bind((host, int(port)))
    except OSError:
        print("reserved")
with socket.socket() as root:
    root.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    root.bind((host, int(port)))
    root.listen()
    socket.create_connection((host, int(port))).close()
    print("listening on", host)
"""


def shell(count, script):
    return ranks(count, "sh", "-c", script)


class Usage(ToolTest):
    def test_help_and_version(self):
        self.expect_help_and_version("byway-run")

    def test_bad_usage_names_the_cause(self):
        self.expect_refusals(
            "byway-run",
            [
                ("", "-n N"),
                ("true", "-n N"),
                ("-n", "-n needs a value"),
                ("-n 2", "no command"),
                ("-n 0 true", "not '0'"),
                ("-n -1 true", "not '-1'"),
                ("-n 2x true", "not '2x'"),
                ("-n 99999999999999999999 true", "whole number"),
                ("--fast -n 2 true", "unknown option '--fast'"),
                ("--rnaks 2 true", "unknown option '--rnaks'; did you mean '--ranks'?"),
                ("-n 2 --nccl=1 true", "--nccl takes no value"),
                ("-xn 2 true", "unknown option '-x'"),
            ],
        )

    def test_a_missing_command_is_said_once(self):
        result = self.expect(2, *ranks(4, "no-such-command"))
        self.assertEqual(
            result.stderr, "byway-run: cannot run 'no-such-command': No such file or directory\n"
        )

    def test_a_file_that_is_there_and_cannot_be_run(self):
        folder = self.new_folder()
        (folder / "job.sh").write_bytes(b"#!/bin/sh\r\ntrue\r\n")
        (folder / "job.sh").chmod(0o755)
        for command, cure in (("./job.sh", "CRLF"), ("job.sh", "put ./ before")):
            self.assertIn(cure, self.expect(2, "env", "-C", folder, *ranks(2, command)).stderr)

    def test_options_after_the_command_are_its_own(self):
        result = self.expect(0, "byway-run", "-n", "1", "printf", "%s ", "-n", "--help")
        self.assertEqual(result.stdout, "-n --help ")


class Environment(ToolTest):
    def test_ranks_share_a_root_and_a_fresh_secret(self):
        show = "echo $BYWAY_RANK $BYWAY_SIZE $BYWAY_ROOT $BYWAY_SECRET ${BYWAY_SECRET_FILE-unset}"
        secrets = {"old"}
        for _ in range(2):
            result = self.expect(0, *shell(3, show), BYWAY_SECRET="old", BYWAY_SECRET_FILE="file")
            lines = sorted(result.stdout.splitlines())
            self.assertRegex(lines[0], r"^0 3 127\.0\.0\.1:\d+ [0-9a-f]{64} unset$")
            self.assertEqual(lines, [f"{rank}{lines[0][1:]}" for rank in range(3)])
            secrets.add(lines[0].split()[3])
        self.assertEqual(len(secrets), 3)

    def test_the_port_is_held_for_rank_0(self):
        result = self.expect(0, *ranks(1, sys.executable, "-c", BIND_ROOT))
        self.assertEqual(result.stdout, "reserved\nlistening on 127.0.0.1\n")

    def test_only_rank_0_reads_input(self):
        result = self.expect(0, *shell(3, 'echo "$BYWAY_RANK:$(cat)"'), stdin="hello")
        self.assertEqual(sorted(result.stdout.split()), ["0:hello", "1:", "2:"])


class Endings(ToolTest):
    def start_ranks(self, count, script, prepare=":"):
        """Gives the launcher and the ranks' process ids, once each has run `prepare`."""
        launcher = self.start(*shell(count, f"{prepare}; echo $BYWAY_RANK $$; {script}"))
        lines = sorted(launcher.stdout.readline() for _ in range(count))
        return launcher, [int(line.split()[1]) for line in lines]

    def test_a_failed_rank_is_named(self):
        result = self.expect(1, *shell(3, "exit $((BYWAY_RANK == 1 ? 7 : 0))"))
        self.assertEqual(result.stderr, "byway-run: rank 1 exited with status 7\n")

    def test_the_others_may_report_a_failure_themselves(self):
        script = '[ $BYWAY_RANK = 1 ] && kill -KILL $$; read -r go; echo "saw it"; exit 3'
        launcher = self.start(*shell(2, script))
        self.assertIn("rank 1 was killed by signal 9", launcher.stderr.readline())
        output, errors = launcher.communicate("go\n", PATIENCE)
        self.assertEqual(output, "saw it\n")
        self.assertEqual(errors, "byway-run: rank 0 exited with status 3\n")
        self.assertEqual(launcher.returncode, 1)

    def test_stopped_and_stubborn_ranks_are_ended_after_a_failure(self):
        stubborn = '[ $BYWAY_RANK = 2 ] && trap "" TERM'
        launcher, pids = self.start_ranks(3, "exec sleep 1000", stubborn)
        os.kill(pids[1], signal.SIGSTOP)
        os.kill(pids[0], signal.SIGKILL)
        errors = launcher.communicate(timeout=PATIENCE)[1]
        self.assertIn("sending SIGTERM to ranks 1, 2\n", errors)
        self.assertIn("sending SIGKILL to rank 2\n", errors)
        self.assertEqual(launcher.returncode, 1)

    def test_a_full_stderr_does_not_keep_a_failed_job_alive(self):
        reader, writer = os.pipe()
        self.addCleanup(os.close, reader)
        self.addCleanup(os.close, writer)
        os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)))
        command = shell(2, "[ $BYWAY_RANK = 1 ] && exec sleep 1000")
        result = subprocess.run(command, stderr=writer, timeout=PATIENCE, check=False)
        self.assertEqual(result.returncode, 1)

    def test_signals_reach_every_rank(self):
        catch = 'trap "echo caught; exit 0" USR1 TERM'
        for number in (signal.SIGUSR1, signal.SIGTERM):
            launcher, _ = self.start_ranks(2, "while sleep 0.05; do :; done", catch)
            launcher.send_signal(number)
            self.assertEqual(launcher.communicate(timeout=PATIENCE), ("caught\ncaught\n", ""))
            self.assertEqual(launcher.returncode, 0)

    def test_what_a_failed_job_started_is_ended(self):
        nested = "sh -c 'sleep 1000 & echo $BYWAY_RANK $!; wait'; echo not reached"
        launcher = self.start(*shell(2, nested))
        sleepers = [int(launcher.stdout.readline().split()[1]) for _ in range(2)]
        launcher.terminate()
        self.assertEqual(launcher.wait(PATIENCE), 1)
        for pid in sleepers:
            self.assertRaises(ProcessLookupError, os.kill, pid, signal.SIGKILL)

    def test_the_callers_own_children_are_left_alone(self):
        script = 'exec 3<&0; (read -r go <&3; echo "$go") & exec byway-run -n 1 false'
        launcher = self.start("sh", "-c", script)
        self.assertEqual(launcher.wait(PATIENCE), 1)
        self.assertEqual(launcher.communicate("alive\n", PATIENCE)[0], "alive\n")

    def test_no_rank_outlives_a_killed_launcher(self):
        launcher, _ = self.start_ranks(3, "exec sleep 1000")
        launcher.kill()
        # The pipe ends only when the last rank that holds it is gone.
        self.assertTrue(select.select([launcher.stdout], [], [], PATIENCE)[0])
        self.assertEqual(launcher.stdout.read(), "")


if __name__ == "__main__":
    unittest.main()
