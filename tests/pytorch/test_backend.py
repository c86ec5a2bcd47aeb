"""Runs the scripts in ranks/ under torchrun, on loopback. scripts/test-pytorch sets it up.

TEST_DEVICE=cuda uses a GPU. With TEST_BACKEND=nccl, training goes through `byway-run --nccl`.
"""

import contextlib
import functools
import io
import json
import os
import re
import subprocess
import sys
import tempfile
import unittest
import zipfile
from pathlib import Path

DEVICE = os.environ.get("TEST_DEVICE", "cpu")
BACKEND = os.environ.get("TEST_BACKEND", "byway")
HERE = Path(__file__).resolve().parent
RANKS = HERE / "ranks"
PATIENCE = float(os.environ.get("TEST_PATIENCE", 300))

ENVIRONMENT = os.environ | {
    "BYWAY_IFNAME": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
    # Else PyTorch's NCCL watchdog may end the process before the exception is thrown.
    "TORCH_NCCL_ASYNC_ERROR_HANDLING": "0",
}


def run(*command, **variables):
    """Its diagnostics are printed, which `--buffer` shows only for a test that fails."""
    command = [str(word) for word in command]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=ENVIRONMENT | variables, **pipes) as process:
        try:
            output, diagnostics = process.communicate(timeout=PATIENCE)
        except subprocess.TimeoutExpired:
            process.terminate()  # torchrun then ends its ranks
            output, diagnostics = process.communicate()
    print(diagnostics, end="", file=sys.stderr)
    return process.returncode, output


def result_in(output):
    return json.loads([line for line in output.splitlines() if line.startswith(("{", "["))][-1])


@functools.cache
def losses_of_one_process():
    return result_in(run(sys.executable, RANKS / "train.py", DEVICE)[1])


class Backend(unittest.TestCase):
    device = DEVICE
    launcher = ("byway-run", "--nccl", "--") if BACKEND == "nccl" else ()
    may_block = BACKEND == "nccl"  # on a held stream, before any call has raised the failure

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def torchrun(self, ranks, script, *arguments, restarts=0, **variables):
        torchrun = (sys.executable, "-m", "torch.distributed.run", "--standalone")
        options = ("--local-addr=127.0.0.1", f"--nproc-per-node={ranks}")
        options += (f"--max-restarts={restarts}",)
        return run(*self.launcher, *torchrun, *options, RANKS / script, *arguments, **variables)

    def test_calls(self):
        chosen = os.environ.get("TEST_CALLS", "").split()
        self.assertEqual(self.torchrun(3, "calls.py", self.device, *chosen)[0], 0)

    def test_tags(self):
        if self.device != "cpu":
            self.skipTest("CUDA tensors have no tags")
        self.assertEqual(self.torchrun(3, "tags.py", self.device)[0], 0)

    def test_a_group_recovers_and_shrinks(self):
        status, output = self.torchrun(5, "shrunk.py", self.device)
        self.assertEqual(status, 0)
        expected = [f"{rank} is {rank - 1} of 2 on {self.device}" for rank in (1, 2)]
        self.assertEqual(sorted(output.splitlines()), expected)

    def test_the_example_trains_on_after_a_kill(self):
        example = HERE.parents[1] / "examples/recover.py"
        status, output = run(*self.launcher, sys.executable, example, LOCAL_RANK="0")
        self.assertEqual(status, 0)
        self.assertRegex(output, r"rank 0 on .*\nranks \[1, 2\] go on from step [45]\n")
        self.assertLess(float(re.findall(r"2 ranks ended with a loss of (.*)", output)[0]), 1e-3)

    def test_a_restart_waits_for_the_new_id(self):
        if self.device != "cpu":
            self.skipTest("GPUs do not meet through the store")
        status, output, log = self.torchrun_with_log(2, "restarted.py", restarts=1)
        self.assertEqual((status, output.split()), (0, ["2", "2"]))
        self.assertIn("to replace the id in the store", log)

    def test_failures(self):
        self.assertEqual(self.torchrun(3, "failures.py", self.device)[0], 0)

    def test_training_matches_one_process(self):
        ways = os.environ.get("TEST_WAYS", "ddp fsdp tensor").split()
        trace = self.folder / "trace.json"
        arguments = (self.device, BACKEND, *ways)
        status, output = self.torchrun(2, "train.py", *arguments, BYWAY_TRACE=str(trace))
        self.assertEqual(status, 0)
        expected = losses_of_one_process()
        self.assertLess(expected[-1], expected[0] / 2)
        for way in ways:
            losses = result_in(output)[way]
            error = max(abs(a / b - 1) for a, b in zip(losses, expected, strict=True))
            print(f"{way}: losses {losses[0]:.4f} to {losses[-1]:.4f}, within {error:.1e}")
            self.assertLess(error, 1e-4, (way, losses, expected))

        memory = "host" if self.device == "cpu" else "device"
        carried = {}
        for event in json.loads(trace.read_text()):
            if event.get("args", {}).get("memory") == memory:
                name = event["name"]
                carried[name] = carried.get(name, 0) + event["args"]["input_bytes"]
        print("bytes in Byway's trace:", carried)
        gradients = 2 * len(expected) * 768 * 768 * 4
        for way, operation in (("ddp", "all-reduce"), ("fsdp", "reduce-scatter")):
            if way in ways:
                self.assertGreater(carried[operation], gradients)

    def torchrun_with_log(self, *arguments, **keywords):
        with contextlib.redirect_stderr(io.StringIO()) as log:
            status, output = self.torchrun(*arguments, **keywords)
        print(log.getvalue(), end="", file=sys.stderr)
        return status, output, log.getvalue()

    def expect_kill_is_named(self, way):
        arguments = (self.device, BACKEND, way, self.folder)
        status, output, log = self.torchrun_with_log(2, "killed.py", *arguments)
        self.assertNotEqual(status, 0)
        if self.may_block and not output:
            self.assertRegex(log, "rank 0 ends its process with status 70.* rank 1 on")
        else:
            result = result_in(output)
            print(f"{way}: after {result['seconds']:.3f} s: {result['error']}")
            self.assertIn("rank 1", result["error"])
            self.assertLess(result["seconds"], 2)
        # Rank 1 dies in step 3, perhaps before rank 0 has all the data of step 2.
        saved = [path for path in self.folder.glob("step-*") if zipfile.is_zipfile(path)]
        self.assertIn(max(saved).name, ("step-1", "step-2"))

    def test_a_rank_killed_in_ddp_is_named(self):
        self.expect_kill_is_named("ddp")

    def test_a_rank_killed_in_fsdp_is_named(self):
        if self.device == "cpu":
            self.skipTest("FSDP differs from DDP only in its use of streams")
        self.expect_kill_is_named("fsdp")

    def test_a_server_that_never_asks_is_ended_before_a_wrong_answer(self):
        if self.device == "cpu" or BACKEND != "byway":
            self.skipTest("it replays a graph of the backend's")
        status, output, log = self.torchrun_with_log(2, "serve.py")
        self.assertNotEqual(status, 0)
        self.assertEqual(output.split(), ["2.0", "4.0"])
        self.assertRegex(log, r"ends its process with status 70.* held for 1\d\.\d s")


@unittest.skipUnless("TEST_SIMULATED_DEVICE" in os.environ, "simulated/device.cpp is not built")
class Simulated(Backend):
    """The same for CUDA tensors, with a CPU build of PyTorch on one simulated GPU."""

    device = "cuda"
    may_block = True  # its operators wait for their stream
    launcher = (
        *(HERE.parents[1] / "scripts/simulate", "--gpus", "nvidia:1", "--"),
        *("env", f"PYTHONPATH={HERE / 'simulated'}"),
    )


@unittest.skipUnless("TEST_SIMULATED_DEVICE" in os.environ, "simulated/device.cpp is not built")
class SimulatedRocm(Simulated):
    """As in a ROCm build, "cuda" is an AMD GPU. Byway counts the host's NVIDIA GPU before it."""

    launcher = (
        *(HERE.parents[1] / "scripts/simulate", "--gpus", "nvidia:1,amd:1", "--"),
        *("env", f"PYTHONPATH={HERE / 'simulated'}", "TEST_ROCM=1"),
    )


class Upstream(unittest.TestCase):
    def test_pytorchs_own_suite(self):
        counts = result_in(run(sys.executable, HERE / "upstream.py")[1])
        self.assertEqual(counts["failed"], 0)
        self.assertGreater(counts["passed"], 60)


class Process(unittest.TestCase):
    def test_an_uncaught_exception_ends_a_rank_with_work_in_flight(self):
        script = """
import byway_torch, torch, torch.distributed as dist
dist.init_process_group("byway", store=dist.HashStore(), rank=0, world_size=1)
work = dist.group.WORLD.recv([torch.zeros(1)], 0, 0)
print(work.is_completed())
raise KeyError
"""
        result = run(sys.executable, "-c", script, TORCH_DEVICE_BACKEND_AUTOLOAD="0")
        self.assertEqual(result, (1, "False\n"))


if __name__ == "__main__":
    unittest.main(verbosity=2)
