"""shrunk.py DEVICE: of five ranks, three leave in turn. The rest recover once, and shrink twice.

Each survivor prints a line.
"""

import os

import byway_torch
import torch
import torch.distributed as dist
from case import DEVICE, RANK, blank, join


def check_sums(expected):
    for tensor in (blank(5) + RANK, torch.zeros(5) + RANK):
        dist.all_reduce(tensor)
        assert tensor.tolist() == [expected] * 5, tensor


join()
check_sums(10)

# Rank 1 waits in another group for rank 0, which has seen rank 4 go.
side = dist.new_group([0, 1])
dist.barrier()
if RANK == 4:
    dist.destroy_process_group()
    os._exit(0)
try:
    dist.all_reduce(blank(5), group=side if RANK == 1 else None)
    raise AssertionError("a collective ended without one of its ranks")
except dist.DistBackendError:
    assert byway_torch.recover() == [0, 1, 2, 3]
check_sums(6)
dist.barrier()
if RANK == 3:
    dist.destroy_process_group()
    os._exit(0)
dist.shrink_group([3])
check_sums(3)

# Rank 0 dies with the others' collective in flight.
side = dist.new_group()
if RANK:
    dist.all_reduce(blank(5), async_op=True)
    dist.send(torch.zeros(1), 0, side)
    dist.recv(torch.zeros(1), 0, side)
else:
    for peer in (1, 2):
        dist.recv(torch.zeros(1), peer, side)
    for peer in (1, 2):
        dist.send(torch.zeros(1), peer, side)
    dist.destroy_process_group(side)
    os._exit(0)
dist.shrink_group([0], shrink_flags=dist.distributed_c10d.SHRINK_ABORT)
check_sums(3)
torch.save(blank(1), os.devnull)
os.write(1, f"{RANK} is {dist.get_rank()} of {dist.get_world_size()} on {DEVICE.type}\n".encode())
dist.destroy_process_group()
