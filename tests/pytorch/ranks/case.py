"""What the ranks' tests share. The first argument names the device."""

import os
import sys
import unittest
import warnings
from datetime import timedelta

import torch
import torch.distributed as dist
import train
from torch.testing import assert_close

DEVICE = train.choose_device(sys.argv.pop(1))
RANK = int(os.environ["RANK"])
SIZE = int(os.environ["WORLD_SIZE"])
RANKS = range(SIZE)
NEXT = (RANK + 1) % SIZE
PREVIOUS = (RANK - 1) % SIZE
PATIENCE = timedelta(seconds=60)
LARGE = 5 << 20  # elements: more than a ring holds

on_gpu = unittest.skipUnless(DEVICE.type == "cuda", "it is about streams")
on_cpu = unittest.skipUnless(DEVICE.type == "cpu", "CUDA tensors follow NCCL in this")


def of(rank, *shape, dtype=torch.float32):
    """Small whole numbers that differ by rank and by place."""
    count = torch.Size(shape).numel()
    return ((torch.arange(count) + 3 * rank) % 5 + 1).view(shape).to(dtype).to(DEVICE)


def plain(tensor):
    return tensor.clone()


def strided(tensor):
    """The same values, with a gap after each and the dimensions in reverse order."""
    room = tensor.new_zeros((*reversed(tensor.shape), 2))[..., 0]
    return room.permute(*reversed(range(tensor.dim()))).copy_(tensor)


def blank(*shape):
    return torch.zeros(shape, device=DEVICE)


def total(*shape):
    return sum(of(rank, *shape) for rank in RANKS)


def equal(actual, expected):
    assert_close(actual, expected, rtol=0, atol=0)


def in_every_form(test):
    """Runs a test with contiguous and other tensors, through calls that wait and that do not."""

    def waiting(function, *arguments, **keywords):
        function(*arguments, **keywords)

    def later(function, *arguments, **keywords):
        function(*arguments, async_op=True, **keywords).wait()

    def run(self):
        for form in (plain, strided):
            for call in (waiting, later):
                with self.subTest(form=form.__name__, call=call.__name__):
                    test(self, form, call)

    return run


class Case(unittest.TestCase):
    def group(self, *arguments, timeout=PATIENCE):
        group = dist.new_group(*arguments, timeout=timeout)
        self.addCleanup(dist.destroy_process_group, group)
        return group

    def connected_group(self, **keywords):
        group = self.group(**keywords)
        dist.all_reduce(blank(1), group=group)
        dist.barrier()
        self.addCleanup(dist.barrier)
        return group


def join():
    dist.init_process_group("byway", timeout=PATIENCE)


def main(order=None):
    warnings.simplefilter("ignore", FutureWarning)  # later versions rename some of these calls
    warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
    join()
    unittest.main(defaultTest=order, verbosity=2 * (RANK == 0), warnings=False)
