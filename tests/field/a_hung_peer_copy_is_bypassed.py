"""A peer copy or kernel never finishes."""

import contextlib
import os
import signal
import time
import unittest
from pathlib import Path

from harness import PATIENCE, VENDOR, ranks
from p2p import P2pTest


def family_of(ancestor):
    """A process and its descendants, the youngest first."""
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            parents[int(stat.parent.name)] = int(stat.read_bytes().rpartition(b")")[2].split()[1])
    family, generation = [], [ancestor]
    while generation:
        family = generation + family
        generation = [pid for pid, parent in parents.items() if parent in generation]
    return family


def is_of_rank(pid, rank):
    with contextlib.suppress(OSError):
        return b"BYWAY_RANK=%d" % rank in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
    return False


def signal_all(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


class HungCopy(P2pTest):
    def test_only_the_helper_hangs(self):
        # The ranks free their buffers at the end, which a context with a stuck copy never could.
        self.assert_bypassed("hang:0-1", "hung", gpus=4, BYWAY_TIMEOUT_PROBE="4s")

    def test_a_job_that_is_suspended_in_its_trial_blames_no_link(self):
        cache = ("--cache", self.new_folder())
        job = self.start(*self.command(2, *cache), BYWAY_TIMEOUT_PROBE="4s", BYWAY_LOG="debug")
        trying = (line for line in job.stderr if "is trying p2p" in line)
        next(trying)
        next(trying)
        family = family_of(job.pid)
        signal_all(family, signal.SIGSTOP)
        time.sleep(4.1)
        for pid in reversed(family):  # The ranks look before their helpers can answer.
            signal_all([pid], signal.SIGCONT)
            time.sleep(0.05)
        _, said = job.communicate(timeout=PATIENCE)
        self.assertEqual(job.returncode, 0, said)
        self.assert_only_staged(self.job(2, *cache)[0])

    def test_one_rank_that_is_suspended_in_its_trial_condemns_no_link(self):
        cache = ("--cache", self.new_folder())
        job = self.start(*self.command(2, *cache), BYWAY_TIMEOUT_PROBE="1s", BYWAY_LOG="debug")
        next(line for line in job.stderr if "rank 1 is trying p2p" in line)
        family = [pid for pid in family_of(job.pid) if is_of_rank(pid, 1)]
        signal_all(family, signal.SIGSTOP)
        time.sleep(2)
        signal_all(family, signal.SIGCONT)
        _, said = job.communicate(timeout=PATIENCE)
        self.assertEqual(job.returncode, 0, said)
        self.assertTrue(family)
        self.assert_only_staged(self.job(2, *cache)[0])

    def test_the_verdict_is_cached_until_the_probe_is_asked_for(self):
        cache = ("--cache", self.new_folder())
        self.job(2, *cache, "--fault", "hang:0-1", BYWAY_TIMEOUT_PROBE="1s")
        pairs, said = self.job(2, *cache)
        self.assert_only_staged(pairs, (0, 1))
        self.assertEqual(len(said), 1)
        self.assert_only_staged(self.job(2, *cache, BYWAY_PROBE="always")[0])
        self.assert_only_staged(self.job(2, *cache)[0])

    def test_caches_that_differ_or_are_damaged_or_unwritable_mean_a_new_trial(self):
        folder = self.new_folder()
        hang = ("--cache", folder, "--fault", "hang:0-1")
        self.job(2, *hang, BYWAY_TIMEOUT_PROBE="1s")
        (entry,) = folder.iterdir()
        failed = entry.read_bytes()
        nowhere = '[ "$BYWAY_RANK" = 0 ] || export BYWAY_CACHE_DIR=/dev/null/byway'
        self.assert_only_staged(self.job(2, "--cache", folder, each=nowhere)[0])
        entry.write_bytes(failed[:-1] + b"x")
        self.assert_only_staged(self.job(2, "--cache", folder)[0])

    def test_without_the_probe_the_job_fails_and_the_next_one_works(self):
        options = ("--cache", self.new_folder(), "--fault", "hang:0-1")
        settings = {"BYWAY_PROBE": "never", "BYWAY_TIMEOUT_PROBE": "1s"}
        result = self.expect(1, *self.command(2, *options), **settings)
        self.assertIn("Start the job again", result.stderr)
        self.assert_only_staged(self.job(2, *options, **settings)[0], (0, 1))

    def test_a_link_that_stalls_later_fails_the_job_and_is_probed_again(self):
        for registered in ((), ("--registered",)):
            with self.subTest(registered):
                cache = ("--cache", self.new_folder())
                options = (*cache, "--fault", "late-hang:0-1")
                command = (*self.command(2, *options), "--sizes", "32M", "--iters", "40")
                result = self.expect(1, *command, *registered, BYWAY_TIMEOUT_STALL="1s")
                self.assertIn("over p2p has stalled", result.stderr)
                # The earlier pass is forgotten, so a link that is now broken is found to be.
                self.assert_only_staged(self.job(2, *cache, "--fault", "no-read:0-1")[0], (0, 1))

    def test_so_does_one_that_stalls_in_a_collective(self):
        options = ("--cache", self.new_folder(), "--fault", "late-hang:0-1")
        perf = ("byway-perf", "allreduce", "--memory", "gpu", "--sizes", "32M", "--iters", "40")
        command = ("simulate", "--gpus", f"{VENDOR}:2", *options, "--", *ranks(2, *perf))
        result = self.expect(1, *command, BYWAY_TIMEOUT_STALL="1s")
        self.assertRegex(result.stderr, "all-reduce of .* over p2p has stalled")
        # Only a trial condemns a link, and this one passes its trial.
        self.assert_only_staged(self.job(2, *options)[0])


if __name__ == "__main__":
    unittest.main()
