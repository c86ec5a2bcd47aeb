"""What only CUDA tensors have: the GPUs' joining, streams and graphs."""


import byway_torch
import torch
import torch.distributed as dist
from case import DEVICE, RANK, RANKS, SIZE, Case, blank, equal, join, of, on_gpu, total


@on_gpu
class Streams(Case):
    def test_the_gpus_joining_matches_no_call_of_the_users(self):
        nothing = torch.zeros(0, dtype=torch.uint64)
        for call in (dist.barrier, lambda group: dist.all_gather([nothing] * SIZE, nothing, group)):
            group = self.group()
            dist.barrier()
            with self.assertRaisesRegex(dist.DistBackendError, "first CUDA collective or batch"):
                if RANK == 2:
                    call(group)
                else:
                    dist.all_reduce(blank(1), group=group)

    def test_a_split_with_a_device_has_joined_its_gpus(self):
        dist.destroy_process_group()
        dist.init_process_group("byway", device_id=blank(1).device)
        group = dist.split_group(split_ranks=[list(RANKS)])
        tensor = of(RANK, 5)
        if RANK < 2:
            call = dist.irecv if RANK else dist.isend
            dist.batch_isend_irecv([dist.P2POp(call, tensor, 1 - RANK, group)])[0].wait()
            equal(tensor, of(0, 5))
        dist.barrier(group)
        dist.destroy_process_group()
        join()

    def test_a_side_stream_does_not_hold_the_host(self):
        group = self.connected_group()
        tensor = of(RANK, 5)
        stream = torch.Stream(DEVICE)
        torch.accelerator.synchronize()
        if RANK:
            dist.all_reduce(torch.zeros(1))
        with stream:
            dist.all_reduce(tensor, group=group)
        if not RANK:
            self.assertFalse(stream.query())
            dist.all_reduce(torch.zeros(1))
        stream.synchronize()
        equal(tensor, total(5))

    def test_a_graph_replays(self):
        group = self.connected_group()
        tensor = blank(5)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            dist.all_reduce(tensor, group=group)
            dist.all_reduce(tensor, group=group, async_op=True).wait()
        for scale in (1, 2):
            tensor.copy_(of(RANK, 5) * scale)
            graph.replay()
            byway_torch.check()
            equal(tensor, total(5) * scale * SIZE)
        graph.reset()
