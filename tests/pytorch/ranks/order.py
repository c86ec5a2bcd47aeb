"""Calls that are in flight together keep the order in which they were made."""

import contextlib
import random
import time

import torch
import torch.distributed as dist
from case import (
    DEVICE,
    NEXT,
    PREVIOUS,
    RANK,
    RANKS,
    SIZE,
    Case,
    blank,
    equal,
    of,
    on_cpu,
    strided,
    total,
)


class Order(Case):
    def setUp(self):
        self.side = self.group()
        dist.all_reduce(blank(1))

    @contextlib.contextmanager
    def rank_0_first(self):
        """None of rank 0's collectives can end before it has posted them all."""
        if RANK:
            dist.barrier(self.side)
        yield
        if not RANK:
            dist.barrier(self.side)

    def test_a_later_end_brings_the_outputs_of_dropped_handles(self):
        def poll(work):
            while not work.is_completed():
                time.sleep(0.001)

        for finish in (lambda work: work.wait(), poll, lambda work: work.get_future().wait()):
            for last in (lambda **how: dist.all_reduce(blank(1), **how), dist.barrier):
                # A barrier comes after the CPU's collectives too.
                device = "cpu" if last is dist.barrier else DEVICE
                whole, tensor = blank(SIZE * 4).to(device), strided(of(RANK, 4, 3).to(device))
                with self.rank_0_first():
                    dist.all_gather(list(whole.chunk(SIZE)), of(RANK, 4).to(device), async_op=True)
                    dist.all_reduce(tensor, async_op=True)
                    work = last(async_op=True)
                finish(work)
                equal(whole.to(DEVICE), torch.cat([of(rank, 4) for rank in RANKS]))
                equal(tensor.to(DEVICE), total(4, 3))

    def test_a_call_that_waits_follows_one_that_does_not(self):
        for first, second in ((torch.t, torch.detach), (torch.detach, torch.t)):
            tensor = of(RANK, 4, 3)
            with self.rank_0_first():
                dist.all_reduce(first(tensor), async_op=True)
            dist.all_reduce(second(tensor))
            equal(tensor, total(4, 3) * SIZE)

    def random_calls(self, seed, matrix):
        """Posts calls on views of the matrix, of which many overlap, and yields their handles."""
        choice = random.Random(seed)
        for _ in range(40):
            # Within one choice of axis and stride, the views do not overlap.
            axis, stride = choice.randrange(2), choice.choice((1, 2))
            lines = choice.sample(matrix.unbind(axis), SIZE + 1)
            one, *rest = (line[choice.randrange(stride) :: stride] for line in lines)
            kind = choice.randrange(6 if DEVICE.type == "cpu" else 4)
            if kind == 0:
                yield dist.all_reduce(one, async_op=True)
            elif kind == 1:
                yield dist.broadcast(one, choice.randrange(SIZE), async_op=True)
            elif kind == 2:
                yield dist.all_gather(rest, one, async_op=True)
            elif kind == 3:
                yield dist.reduce_scatter(one, rest, async_op=True)
            else:
                tag = kind - 4
                yield from [dist.irecv(one, PREVIOUS, tag=tag), dist.isend(rest[0], NEXT, tag=tag)]

    def test_calls_in_flight_give_what_calls_in_turn_do(self):
        for seed in range(8):
            expected = torch.arange(64, device=DEVICE).view(8, 8) * (RANK + 1)
            actual = expected.clone()
            for work in self.random_calls(seed, expected):
                work.wait()
            with self.rank_0_first():
                works = list(self.random_calls(seed, actual))
            for work in reversed(works):
                work.wait()
            equal(actual, expected)

    @on_cpu
    def test_a_deferred_send_goes_while_the_script_is_elsewhere(self):
        tensor, received = strided(of(RANK, 4, 3)), blank(4, 3)
        with self.rank_0_first():
            dist.all_reduce(tensor, async_op=True)
            if RANK == 0:
                dist.isend(tensor, 1)
        if RANK == 1:
            dist.recv(received, 0)
            equal(received, total(4, 3))
        dist.barrier(self.side)

    @on_cpu
    def test_a_receive_holds_up_no_send_of_another_column(self):
        matrix = of(RANK, 50, 4)
        work = dist.irecv(matrix[:, 0], PREVIOUS)
        dist.send(matrix[:, 1], NEXT)
        work.wait()
        equal(matrix[:, 0], of(PREVIOUS, 50, 4)[:, 1])

    @on_cpu
    def test_hundreds_of_posts_do_not_block(self):
        tensors = [of(RANK, 3) for _ in range(300)]
        with self.rank_0_first():
            works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors]
        works[-1].wait()
        equal(tensors, [total(3)] * len(tensors))

    @on_cpu
    def test_a_bad_call_is_refused_though_it_would_be_deferred(self):
        whole = of(RANK, SIZE * 4)
        with self.rank_0_first():
            work = dist.all_reduce(whole[::2], async_op=True)
            with self.assertRaisesRegex(ValueError, "overlap"):
                dist.reduce_scatter_tensor(whole[1:5], whole, async_op=True)
        work.wait()
        equal(whole[::2], total(SIZE * 4)[::2])
