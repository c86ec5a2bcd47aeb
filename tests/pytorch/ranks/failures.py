"""failures.py DEVICE [TEST]...: as calls.py, for groups that fail."""

import contextlib
import functools
import io
import os
import tempfile
import time
import unittest
from datetime import timedelta

import byway_torch
import torch
import torch.distributed as dist
from case import (
    DEVICE,
    RANK,
    SIZE,
    Case,
    blank,
    join,
    main,
    on_gpu,
)


class Failures(Case):
    def test_calls_that_differ(self):
        group = self.connected_group()
        with self.assertRaisesRegex(dist.DistBackendError, "calls differ.* all-reduce"):
            dist.all_reduce(blank(5 + RANK), group=group)
        with self.assertRaisesRegex(dist.DistBackendError, "calls differ"):
            dist.broadcast(blank(1), 0, group)

    def test_a_future_fails_or_else_saving_does(self):
        group = self.connected_group()
        with self.assertRaisesRegex(RuntimeError, "calls differ"):
            work = dist.all_reduce(blank(5 + RANK), group=group, async_op=True)
            torch.save(work.get_future().wait(), os.devnull)

    def test_a_handler_can_save_after_a_failure_that_nothing_used(self):
        group = self.connected_group()
        with self.assertRaisesRegex(dist.DistBackendError, "calls differ"):
            dist.all_reduce(blank(5 + RANK), group=group)
        file = io.BytesIO()
        torch.save([RANK], file)
        self.assertEqual(torch.load(io.BytesIO(file.getvalue())), [RANK])

    def test_polling_does_not_hide_a_failure(self):
        group = self.connected_group()
        with self.assertRaisesRegex(dist.DistBackendError, "calls differ"):
            work = dist.all_reduce(blank(5 + RANK), group=group, async_op=True)
            while not work.is_completed():
                time.sleep(0.001)
            torch.save([], os.devnull)

    def test_a_barrier_fails_with_the_cpu_collective_before_it(self):
        group = self.connected_group()
        if RANK != 1:
            dist.all_reduce(torch.zeros(5), group=group, async_op=True)
        dist.all_reduce(torch.zeros(1))
        if RANK != 1:
            with self.assertRaisesRegex(dist.DistBackendError, "calls differ"):
                dist.barrier(group)
            return
        for call in (functools.partial(dist.all_reduce, torch.zeros(6)), dist.barrier):
            with contextlib.suppress(dist.DistBackendError):
                call(group=group)

    def test_the_timeout_names_the_late_rank(self):
        dist.barrier()
        group = self.connected_group(timeout=timedelta(seconds=4))
        if RANK != 2:
            with self.assertRaisesRegex(dist.DistBackendError, "Rank 2 is alive"):
                dist.all_reduce(blank(1), group=group)

    def test_a_timeout_can_change(self):
        group = self.connected_group(timeout=timedelta(hours=1))
        dist.distributed_c10d._set_pg_timeout(timedelta(seconds=1), group)
        if RANK != 2:
            with self.assertRaisesRegex(dist.DistBackendError, "Rank 2 is alive"):
                dist.all_reduce(blank(1), group=group)

    def test_messages_give_the_jobs_rank_numbers(self):
        pair = self.group()
        for group in (self.group([1, 2]), pair):
            if RANK:
                (dist.send, dist.recv)[RANK - 1](blank(1), 3 - RANK, group)
            dist.barrier()
            if RANK == 2:
                group.abort()
            if RANK == 1:
                with self.assertRaisesRegex(dist.DistBackendError, "rank 2 aborted"):
                    dist.recv(blank(1), 2, group)
        dist.barrier()

    def test_all_groups_can_be_aborted_and_made_again(self):
        group = dist.new_group()
        with contextlib.suppress(dist.DistBackendError):  # another rank may have aborted already
            dist.all_reduce(blank(1), group=group)
        dist.distributed_c10d._abort_process_group()
        self.assertFalse(dist.is_initialized())
        join()
        dist.all_reduce(tensor := blank(1) + 1)
        self.assertEqual(tensor.item(), SIZE)

    def test_abort_ends_the_others_waits(self):
        group = self.connected_group()
        if RANK == 1:
            group.abort()
            return
        with self.assertRaisesRegex(dist.DistBackendError, "rank 1 aborted"):
            dist.all_reduce(blank(1), group=group)

    @unittest.skipUnless(hasattr(torch._C._distributed_c10d, "NanCheckHook"), "no NanCheckHook")
    def test_pytorchs_nan_hook_fires(self):
        group = self.connected_group()
        tensor = torch.tensor([1.0, torch.nan])
        hook = torch._C._distributed_c10d.NanCheckHook.attach(group)
        dist.all_reduce(torch.ones(2), group=group)
        with self.assertRaisesRegex(RuntimeError, "NaN") as caught:
            dist.all_reduce(tensor, group=group)
        self.assertNotIn("byway:", str(caught.exception))
        hook.remove()
        dist.all_reduce(tensor, group=group)
        self.assertEqual(tensor[0], SIZE)


@on_gpu
class HeldStreams(Case):
    def fails_after(self, group, post):
        """Rank 1 aborts the group once the others have posted. They get what `post` gave."""
        posted = None if RANK == 1 else post()
        dist.all_reduce(torch.zeros(1))
        if RANK == 1:
            group.abort()
        return posted

    def expect_held(self, stream):
        time.sleep(0.5)
        self.assertFalse(stream.query())

    def expect_abort(self):
        return self.assertRaisesRegex(dist.DistBackendError, "(?s)rank 1 aborted.*undefined data")

    def test_a_failure_holds_its_stream_until_it_is_raised(self):
        group = self.connected_group()
        tensor = blank(5)
        with torch.Stream(DEVICE) as stream:
            post = functools.partial(dist.all_reduce, tensor, group=group, async_op=True)
            if work := self.fails_after(group, post):
                while not work.is_completed():
                    time.sleep(0.001)
                self.expect_held(stream)
                with self.expect_abort():
                    work.wait()
        stream.synchronize()

    def test_what_was_made_of_a_failure_replaces_no_checkpoint(self):
        group = self.connected_group()
        tensor = blank(5)
        with tempfile.NamedTemporaryFile() as file:
            torch.save(["good"], file.name)
            with torch.Stream(DEVICE):
                self.fails_after(group, lambda: dist.all_reduce(tensor, group=group))
            for _ in range(0 if RANK == 1 else 2):
                with self.expect_abort():
                    torch.save(tensor, file.name)
            self.assertEqual(torch.load(file.name), ["good"])
            self.doCleanups()
            torch.save(["the group has ended"], file.name)
            self.assertEqual(torch.load(file.name), ["the group has ended"])

    def test_a_replay_that_fails_holds_its_stream(self):
        group = self.connected_group()
        tensor = blank(5)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            dist.all_reduce(tensor, group=group)
        self.fails_after(group, graph.replay)
        if RANK != 1:
            self.expect_held(torch.accelerator.current_stream())
            with self.expect_abort():
                byway_torch.check()
            self.assertRaises(dist.DistBackendError, torch.save, [], os.devnull)
        torch.accelerator.synchronize()
        graph.reset()

    def test_a_backward_pass_ends_with_its_failure(self):
        group = self.connected_group()
        weight = blank(1).requires_grad_()
        weight.register_hook(lambda _: dist.all_reduce(blank(5 + RANK), group=group))
        with self.assertRaisesRegex(dist.DistBackendError, "calls differ"):
            weight.sum().backward()


if __name__ == "__main__":
    main()
