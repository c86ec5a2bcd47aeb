"""byway-perf on simulated GPUs."""

import json
import unittest

from harness import ToolTest, ranks, simulated, warnings


def perf(op, *options):
    return ("byway-perf", op, "--memory", "gpu", "--sizes", "0,1K,5M", "--iters", "2", *options)


def paths(report):
    """For each pair, its path and then those that it passed over."""
    return {
        (pair["a"], pair["b"]): [pair["path"]]
        + [f"{other['path']} {other['verdict']}" for other in pair["passed_over"]]
        for pair in report["paths"]
    }


class SimulatedGpus(ToolTest):
    def check(self, report, wanted):
        self.assertEqual([result["wrong"] for result in report["results"]], [0, 0, 0])
        self.assertEqual(paths(report), wanted)

    def test_ranks_wrap_round_the_visible_gpus(self):
        report = self.report(*simulated(2, *ranks(3, *perf("sendrecv"))))
        self.check(report, {(0, 1): ["p2p"], (0, 2): ["ipc"], (1, 2): ["p2p"]})

    def test_registered_buffers_between_processes(self):
        report = self.report(*simulated(1, *ranks(2, *perf("stream", "--registered"))))
        self.check(report, {(0, 1): ["ipc"]})

    def test_threads_on_one_gpu(self):
        for op in (("pingpong",), ("stream",), ("sendrecv", "--registered")):
            with self.subTest(op):
                report = self.report(*simulated(1, *perf(*op, "--threads", "2")))
                self.check(report, {(0, 1): ["ipc"]})

    def test_collectives(self):
        for op in (("allreduce", "--registered"), ("alltoall",)):
            with self.subTest(op):
                report = self.report(*simulated(1, *perf(*op, "--threads", "2")))
                self.check(report, {(0, 1): ["ipc"]})
        self.check(self.report(*simulated(2, *ranks(2, *perf("allgather")))), {(0, 1): ["p2p"]})

    def test_put_and_get(self):
        for op, gpus, path in (("put", 1, "ipc"), ("get", 2, "p2p")):
            with self.subTest(op):
                command = perf(op, "--pieces", "100", "--sizes", "1,4099,32K")
                self.check(self.report(*simulated(gpus, *ranks(2, *command))), {(0, 1): [path]})

    def test_an_agents_denied_path_is_listed(self):
        command = simulated(2, *ranks(2, *perf("get", "--pieces", "2")))
        self.check(self.report(*command, BYWAY_PATHS="staged"), {(0, 1): ["staged", "p2p denied"]})

    def test_a_denied_path_is_listed(self):
        report = self.report(*simulated(2, *ranks(2, *perf("pingpong"))), BYWAY_PATHS="staged")
        self.check(report, {(0, 1): ["staged", "p2p denied"]})
        self.assertIn("BYWAY_PATHS", report["paths"][0]["passed_over"][0]["why"])

    def test_a_failed_path_of_other_ranks_reaches_rank_0(self):
        command = simulated(3, *ranks(3, *perf("sendrecv", "--json")), fault="drop:1-2")
        result = self.expect(0, *command)
        wanted = {(0, 1): ["p2p"], (0, 2): ["p2p"], (1, 2): ["staged", "p2p failed"]}
        self.check(json.loads(result.stdout), wanted)
        self.assertEqual(len(warnings(result)), 1, result.stderr)


if __name__ == "__main__":
    unittest.main()
