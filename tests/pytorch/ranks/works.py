"""The handles and futures that calls return."""

import time
import unittest
import weakref
from datetime import timedelta

import torch
import torch.distributed as dist
from case import DEVICE, NEXT, PREVIOUS, RANK, SIZE, Case, blank, equal, of, strided, total


class Works(Case):
    def test_futures_chain(self):
        def again(future):
            return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

        future = dist.all_reduce(strided(of(RANK, 40, 3)), async_op=True).get_future()
        equal(future.then(again).wait(), total(40, 3) * SIZE)

    @unittest.skipIf(DEVICE.type == "cuda", "a GPU's futures are complete at once")
    def test_a_receive_holds_up_no_future(self):
        group = self.connected_group()
        received = dist.irecv(blank(3), PREVIOUS, group).get_future()
        reduced = dist.all_reduce(of(RANK, 3), group=group, async_op=True).get_future()
        equal(reduced.wait(), [total(3)])
        dist.send(of(RANK, 3), NEXT, group)
        equal(received.wait(), [of(PREVIOUS, 3)])

    def test_dropped_tensors_live_until_the_end_and_no_longer(self):
        if RANK:
            dist.all_reduce(torch.zeros(1), group=self.side)
        tensor = of(RANK, 100_000)
        storage = weakref.ref(tensor.untyped_storage())
        dist.all_reduce(tensor, async_op=True)
        if not RANK:
            del tensor
            self.assertIsNotNone(storage())
            dist.all_reduce(torch.zeros(1), group=self.side)
        dist.barrier()
        if RANK:
            equal(tensor, total(100_000))
            del tensor
        dist.barrier()
        self.assertIsNone(storage())

    def test_polling_and_a_timeout_for_one_wait(self):
        tensor = strided(of(RANK, 4, 3))
        if RANK:
            dist.all_reduce(torch.zeros(1), group=self.side)
        work = dist.all_reduce(tensor, async_op=True)
        if not RANK:
            self.assertFalse(work.is_completed())
            with self.assertRaisesRegex(dist.DistBackendError, "has not ended after 20 ms"):
                work.wait(timedelta(milliseconds=20))
            dist.all_reduce(torch.zeros(1), group=self.side)
        while not work.is_completed():
            time.sleep(0.001)
        equal(tensor, total(4, 3))

    def test_the_profiler_sees_it(self):
        with torch.autograd.profiler.profile() as profile:
            dist.all_reduce(blank(1))
        self.assertIn("byway:all_reduce", [event.name for event in profile.function_events])

    @classmethod
    def setUpClass(cls):
        dist.all_reduce(blank(1))
        cls.side = dist.new_group()
