"""byway-perf on host memory."""

import itertools
import os
import signal
import subprocess
import unittest

from harness import PATIENCE, ToolTest, environment, ranks

QUICK = ("--sizes", "0,1,4099,5M", "--iters", "2")
QUICK_SIZES = [0, 1, 4099, 5 << 20]


class Usage(ToolTest):
    def test_help_and_version(self):
        self.expect_help_and_version("byway-perf")

    def test_bad_usage_names_the_cause(self):
        self.expect_refusals(
            "byway-perf",
            [
                ("", "name an operation"),
                ("pingpang", "unknown operation 'pingpang'"),
                ("allred", "sendrecv, allreduce, reduce"),
                ("stream stream", "unexpected argument 'stream'"),
                ("stream", "byway-run -n 2 byway-perf stream"),
                ("stream --threads 1", "at least 2 ranks"),
                ("stream --threads 0", "--threads takes a whole number"),
                ("stream --memory disk", "host or gpu, not 'disk'"),
                ("stream --sizes", "--sizes needs a value"),
                ("stream --sizes 8,,9", "'' is not a size"),
                ("stream --sizes 8,", "'' is not a size"),
                ("stream --sizes 1KB", "'1KB' is not a size"),
                ("stream --sizes -1", "'-1' is not a size"),
                ("stream --sizes 17179869184G", "is more than"),
                ("stream --sizes " + ",".join("1" * 65), "at most 64 sizes"),
                ("stream --iters 0", "--iters takes a whole number"),
                ("stream --seconds nan", "--seconds takes a number"),
                ("stream --iters 1 --seconds 1", "not both"),
                ("put --threads 1", "at least 2 ranks"),
                ("put --pieces 0", "--pieces takes a whole number from 1 to 1048576"),
                ("get --pieces 1048577", "--pieces takes a whole number"),
                ("put --pieces 1025 --sizes 8,1G", "1025 pieces of 1073741824 bytes are more than"),
                ("get --registered", "get always registers its buffers"),
                ("put --predict host.xml", "put is none"),
                ("stream --pieces 1", "--pieces is for put and get, not stream"),
                ("stream --quick", "unknown option '--quick'"),
            ],
        )

    def test_a_bad_setting_is_bad_usage(self):
        result = self.expect(2, "byway-perf", "sendrecv", "--threads", "2", BYWAY_PATHS="pigeon")
        self.assertIn("pigeon", result.stderr)

    def test_gpu_memory_needs_a_gpu(self):
        command = ("byway-perf", "sendrecv", "--threads", "2", "--memory", "gpu")
        result = self.expect(1, *command, CUDA_VISIBLE_DEVICES="")
        self.assertRegex(result.stderr, "GPU|CUDA|driver")

    def test_ranks_with_different_arguments_show_both(self):
        script = "exec byway-perf sendrecv --sizes $((BYWAY_RANK == 2 ? 9 : 8))"
        result = self.expect(1, *ranks(3, "sh", "-c", script))
        self.assertRegex(result.stderr, "rank 0 has '.*--sizes 8 .*', rank 2 has '.*--sizes 9 .*'")
        self.assertEqual(result.stderr.count("exited with status 2"), 3)

    def test_results_that_cannot_be_written_are_a_failure(self):
        script = "exec byway-perf sendrecv --threads 1 --sizes 8 --iters 1 >/dev/full"
        self.assertIn("cannot write", self.expect(1, "sh", "-c", script).stderr)


class Surroundings(ToolTest):
    def test_other_launchers_give_the_ranks(self):
        for rank, size in (
            ("RANK", "WORLD_SIZE"),
            ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
            ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
        ):
            script = f'{rank}=$BYWAY_RANK {size}=2 exec env -u BYWAY_RANK -u BYWAY_SIZE "$@"'
            command = ranks(2, "sh", "-c", script, "sh", "byway-perf", "barrier", *QUICK)
            self.assertEqual(len(self.report(*command)["paths"]), 1)

    def test_the_library_survives_a_log_that_nobody_reads(self):
        reader, writer = os.pipe()
        os.close(reader)
        self.addCleanup(os.close, writer)
        subprocess.run(
            ("byway-perf", "barrier", "--threads", "2", *QUICK),
            stdout=subprocess.DEVNULL,
            stderr=writer,
            env=environment(BYWAY_LOG="info"),
            timeout=PATIENCE,
            check=True,
        )

    def test_limits_and_folders_are_named(self):
        command = ("byway-perf", "barrier", "--threads", "2", *QUICK)
        self.assertIn("ulimit -f", self.expect(1, "prlimit", "--fsize=512", *command).stderr)
        result = self.expect(1, *ranks(2, *command[:2]), BYWAY_SOCKET_DIR="/nonexistent")
        self.assertIn("BYWAY_SOCKET_DIR", result.stderr)


class Results(ToolTest):
    def check(self, report, op, count):
        self.assertEqual([result["bytes"] for result in report["results"]], QUICK_SIZES)
        for result in report["results"]:
            self.assertEqual((result["op"], result["wrong"], result["iters"]), (op, 0, 2))
            rate = result["bytes"] / result["time_us"] / 1000
            self.assertAlmostEqual(result["gb_per_s"], rate, delta=rate / 1000)
        pairs = itertools.combinations(range(count), 2)
        wanted = [{"a": a, "b": b, "path": "staged", "passed_over": []} for a, b in pairs]
        self.assertEqual(report["paths"], wanted)

    def test_every_operation_between_processes(self):
        for op, count in (("pingpong", 3), ("stream", 4), ("sendrecv", 3), ("sendrecv", 1)):
            with self.subTest(op=op, ranks=count):
                self.check(self.report(*ranks(count, "byway-perf", op, *QUICK)), op, count)

    def test_every_operation_between_threads(self):
        for op in ("pingpong", "stream", "sendrecv"):
            with self.subTest(op):
                command = ("byway-perf", op, "--threads", "2", "--registered", *QUICK)
                self.check(self.report(*command), op, 2)

    def test_every_collective(self):
        rooted = ("reduce", "broadcast", "gather", "scatter")
        for op in ("allreduce", "allgather", "reducescatter", "alltoall", *rooted):
            with self.subTest(op):
                self.check(self.report(*ranks(3, "byway-perf", op, *QUICK)), op, 3)
        self.check(self.report("byway-perf", "allreduce", "--threads", "1", *QUICK), "allreduce", 1)

    def test_a_barrier_has_no_sizes(self):
        report = self.report("byway-perf", "barrier", "--threads", "4", *QUICK)
        self.assertEqual([(r["op"], r["bytes"]) for r in report["results"]], [("barrier", 0)])

    def test_the_table(self):
        command = ("byway-perf", "pingpong", "--sizes", "8,1k", "--seconds", "0.01")
        result = self.expect(0, *ranks(2, *command))
        self.assertRegex(
            result.stdout,
            r"^pingpong: 2 ranks, host memory\n\n.*wrong\n +8 .* 0\n +1024 .* 0\n\n"
            r"rank 0 <-> rank 1: staged\n$",
        )
        self.assertEqual(result.stderr, "")

    def test_a_killed_rank_is_named_by_its_peer(self):
        script = "[ $BYWAY_RANK = 1 ] && echo $$ >&2; exec byway-perf sendrecv --seconds 0.5"
        launcher = self.start(*ranks(2, "sh", "-c", f"{script} --sizes {','.join('8' * 64)}"))
        victim = int(launcher.stderr.readline())
        self.assertIn("sendrecv", launcher.stdout.readline())
        os.kill(victim, signal.SIGKILL)
        errors = launcher.communicate(timeout=PATIENCE)[1]
        self.assertIn("byway-run: rank 1 was killed by signal 9", errors)
        self.assertRegex(errors, "byway-perf: rank 0: .*rank 1")
        self.assertEqual(launcher.returncode, 1)


class PutAndGet(ToolTest):
    def check(self, report, op, pieces, sizes, pairs, path="staged"):
        self.assertEqual([result["bytes"] for result in report["results"]], sizes)
        for result in report["results"]:
            self.assertEqual((result["op"], result["wrong"], result["window"]), (op, 0, pieces))
            rate = pieces * result["bytes"] / result["transfer_us"] / 1000
            self.assertAlmostEqual(result["gb_per_s"], rate, delta=rate / 1000)
            self.assertTrue(0 < result["post_us"] <= result["transfer_us"], result)
        self.assertEqual(
            [(pair["a"], pair["b"], pair["path"]) for pair in report["paths"]],
            [(a, a + 1, path) for a in range(0, 2 * pairs, 2)],
        )

    def test_each_pair_moves_its_pieces(self):
        options = ("--pieces", "1100", "--sizes", "0,1,4099,4099,8", "--iters", "2")
        for op, count, path in (("put", 3, "staged"), ("get", 5, "staged"), ("get", 2, "tcp")):
            with self.subTest(op=op, ranks=count, path=path):
                report = self.report(*ranks(count, "byway-perf", op, *options), BYWAY_PATHS=path)
                self.check(report, op, 1100, [0, 1, 4099, 4099, 8], count // 2, path)

    def test_one_piece_between_threads(self):
        report = self.report("byway-perf", "get", "--threads", "2", *QUICK)
        self.check(report, "get", 1, QUICK_SIZES, 1)

    def test_the_default_sizes_fit_the_most_pieces(self):
        command = ("byway-perf", "put", "--threads", "2", "--pieces", "1048576", "--iters", "1")
        self.check(self.report(*command), "put", 1048576, [8], 1)

    def test_the_table(self):
        command = ("byway-perf", "put", "--pieces", "9", "--sizes", "1k", "--seconds", "0.01")
        result = self.expect(0, *ranks(2, *command))
        self.assertRegex(
            result.stdout,
            r"^put: 2 ranks, host memory, 9 pieces\n\n.*wrong +transfer \(us\) +post \(us\)\n"
            r" +1024 .* 0( +[\d.]+){2}\n\nrank 0 <-> rank 1: staged\n$",
        )
        self.assertEqual(result.stderr, "")

    def test_ranks_must_agree_on_the_pieces(self):
        script = "exec byway-perf put --sizes 8 --pieces $((BYWAY_RANK + 1))"
        result = self.expect(1, *ranks(2, "sh", "-c", script))
        self.assertRegex(result.stderr, "rank 0 has '.*--pieces 1 .*', rank 1 has '.*--pieces 2 ")


if __name__ == "__main__":
    unittest.main()
