"""Sends and receives, alone and in batches, and the connecting of their pairs."""

import weakref

import byway_torch
import torch.distributed as dist
from case import LARGE, NEXT, PREVIOUS, RANK, Case, blank, equal, of, strided, total


class FirstUse(Case):
    """The send's and the receive's streams need separate hardware queues. They get those while few
    streams have come and gone, so this runs first."""

    def test_a_ring_can_be_a_groups_first_use(self):
        for order in (1, -1):
            group = self.group()
            received = blank(LARGE)
            calls = [(dist.isend, of(RANK, LARGE), NEXT), (dist.irecv, received, PREVIOUS)]
            for work in [call(*arguments, group) for call, *arguments in calls[::order]]:
                work.wait()
            equal(received, of(PREVIOUS, LARGE))


class Transfers(Case):
    def test_exchanges_do_not_wait_for_each_other(self):
        group = self.connected_group()
        received = blank(LARGE)
        works = [dist.isend(of(RANK, LARGE), NEXT, group), dist.irecv(received, PREVIOUS, group)]
        for work in works:
            work.wait()
        equal(received, of(PREVIOUS, LARGE))

    def test_batch(self):
        received = [blank(LARGE), strided(blank(4, 3))]
        operations = [
            dist.P2POp(dist.isend, of(RANK, LARGE), NEXT),
            dist.P2POp(dist.isend, strided(of(RANK, 4, 3)), PREVIOUS),
            dist.P2POp(dist.irecv, received[0], PREVIOUS),
            dist.P2POp(dist.irecv, received[1], NEXT),
        ]
        for work in dist.batch_isend_irecv(operations):
            work.wait()
        equal(received, [of(PREVIOUS, LARGE), of(NEXT, 4, 3)])

    def test_after_a_barrier_a_batch_needs_only_its_peers(self):
        for peers in (
            ([1], [0], []),
            ([0], [], []),
            ([1, 2], [0], [0]),
            ([1, 2], [0, 2], [0, 1, 2]),
        ):
            group = self.group()
            dist.barrier(group)
            received = {peer: blank(9) for peer in peers[RANK]}
            batch = [dist.P2POp(dist.irecv, received[peer], peer, group) for peer in received]
            batch += [dist.P2POp(dist.isend, of(RANK, 9), peer, group) for peer in received]
            for work in dist.batch_isend_irecv(batch) if batch else []:
                work.wait()
            equal(received, {peer: of(peer, 9) for peer in received})
            dist.barrier(group)
            tensor = of(RANK, 9)
            dist.all_reduce(tensor, group=group)
            equal(tensor, total(9))

    def test_a_pair_needs_no_other_rank(self):
        group = self.group()
        for _ in range(2):
            tensor = of(RANK, 9)
            if RANK == 2:
                dist.send(tensor, 1, group)
            if RANK == 1:
                dist.recv(tensor, 2, group)
            dist.barrier()
            dist.all_reduce(tensor, group=group)
            equal(tensor, of(0, 9) + 2 * of(2, 9))

    def test_lone_and_batched_messages_match_in_order(self):
        group = self.group()
        if RANK < 2:
            (dist.recv if RANK else dist.send)(blank(1), 1 - RANK, group)
        dist.all_reduce(blank(1), group=group)
        tensors = [of(RANK + index, 9) for index in range(2)]
        if RANK == 0:
            works = [dist.isend(tensors[0], 1, group)]
            works += dist.batch_isend_irecv(
                [dist.P2POp(dist.isend, tensors[index], 2 - index, group) for index in range(2)]
            )
        else:
            works = dist.batch_isend_irecv([dist.P2POp(dist.irecv, tensors[0], 0, group)])
            works += [dist.irecv(tensors[1], 0, group)] if RANK == 1 else []
        for work in works:
            work.wait()
        equal(tensors, [of(0, 9), of(3 if RANK == 2 else 1, 9)])

    def test_registration_is_asked_for_and_holds_the_memory(self):
        group = self.group()
        tensor = of(RANK, LARGE)
        with byway_torch.Registration(tensor, group):
            dist.barrier(group)
            if RANK == 0:
                dist.send(tensor, 1, group)
            if RANK == 1:
                dist.recv(tensor, 0, group)
                equal(tensor, of(0, LARGE))
            storage = weakref.ref(tensor.untyped_storage())
            del tensor
            self.assertIsNotNone(storage())
        with self.assertRaisesRegex(ValueError, "must be dense"):
            byway_torch.Registration(strided(blank(4, 3)), group)
