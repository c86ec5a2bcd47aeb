"""Making, splitting and ending process groups."""

import os
from datetime import timedelta

import torch
import torch.distributed as dist
from case import RANK, Case, equal, join, of, total


class Groups(Case):
    def test_subgroups(self):
        group = self.group([0, 2])
        if RANK != 1:
            tensor = of(RANK, 5)
            dist.all_reduce(tensor, group=group)
            equal(tensor, of(0, 5) + of(2, 5))
            tensor = of(RANK, 5)
            dist.broadcast(tensor, 2, group)
            equal(tensor, of(2, 5))

    def test_split(self):
        ranks = [1] if RANK == 1 else [0, 2]
        group = dist.group.WORLD.split_group(ranks, group_name=f"split of {ranks}")
        tensor = of(RANK, 5)
        group.allreduce([tensor]).wait()
        equal(tensor, sum(of(rank, 5) for rank in ranks))
        group.shutdown()
        with self.assertRaisesRegex(dist.DistBackendError, "has been destroyed"):
            group.allreduce([tensor])

    def test_monitored_barrier(self):
        dist.group.WORLD.monitored_barrier(timedelta(seconds=60))
        group = self.connected_group()
        if RANK < 2:
            with self.assertRaisesRegex(dist.DistBackendError, r"ranks \[2\] did not reach"):
                group.monitored_barrier(timedelta(seconds=3))

    def test_a_store_can_be_used_again(self):
        for _ in range(2):
            dist.destroy_process_group()
            join()
            tensor = of(RANK, 5)
            dist.all_reduce(tensor)
            equal(tensor, total(5))

    def test_a_forked_child_leaves_the_group_alone(self):
        child = os.fork()
        if not child:
            torch.save(torch.ones(1), os.devnull)
            os._exit(0)
        self.assertEqual(os.waitpid(child, 0)[1], 0)
        dist.barrier()
