"""A server that replays a captured all-reduce, and asks Byway nothing. Rank 1 is killed.

Rank 0 prints each answer.
"""

import os
import signal

import torch
import torch.distributed as dist
import train

FATAL_REQUEST = 3

# torchrun would end the survivor before Byway had its say.
signal.signal(signal.SIGTERM, signal.SIG_IGN)
dist.init_process_group("byway")
tensor = torch.zeros(1, device=train.choose_device("cuda"))
dist.all_reduce(tensor)
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    dist.all_reduce(tensor)
for request in range(1, 2 * FATAL_REQUEST):
    if dist.get_rank() == 1 and request == FATAL_REQUEST:
        dist.recv(torch.zeros(1), 0)
        os.kill(os.getpid(), signal.SIGKILL)
    tensor.fill_(request)
    if dist.get_rank() == 0 and request == FATAL_REQUEST:
        dist.send(torch.zeros(1), 1)
    graph.replay()
    answer = tensor.item()
    if dist.get_rank() == 0:
        print(answer, flush=True)
