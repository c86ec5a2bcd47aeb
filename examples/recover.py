"""Trains with DDP, loses a rank, and trains on without restarting a process.

    python examples/recover.py

It starts three ranks on this host, of which rank 0 is killed in step 5. A launcher that ends the
whole job when one rank dies, as torchrun does, would not do.
"""

import os
import signal
import sys
import tempfile

import byway_torch
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

RANKS = 3
STEPS = 40
FATAL_STEP = 5


def train(first_rank: int, store: str) -> None:
    dist.init_process_group("byway", f"file://{store}", rank=first_rank, world_size=RANKS)
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", first_rank % torch.cuda.device_count())
        torch.cuda.set_device(device)
    torch.manual_seed(first_rank)
    model = torch.nn.Linear(8, 1).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    step = 0
    while step < STEPS:
        try:
            # The ranks may have failed in different steps. All take rank 0's weights, and its step.
            parallel = DistributedDataParallel(model)
            agreed = torch.tensor(step)
            dist.broadcast(agreed, 0)
            step = int(agreed)
            while step < STEPS:
                if (first_rank, step) == (0, FATAL_STEP):
                    os.kill(os.getpid(), signal.SIGKILL)
                inputs = torch.randn(32, 8).to(device)
                optimizer.zero_grad()
                loss = (parallel(inputs) - inputs.sum(1, keepdim=True)).square().mean()
                loss.backward()  # a failure is raised here, before the optimizer can use it
                optimizer.step()
                step += 1
        except RuntimeError as error:
            if "byway:" not in str(error):  # DDP does not keep the exception's class
                raise
            survivors = byway_torch.recover()
            if dist.get_rank() == 0:
                print(f"{str(error).splitlines()[0]}\nranks {survivors} go on from step {step}")
    if dist.get_rank() == 0:
        print(f"{dist.get_world_size()} ranks ended with a loss of {loss.item():.1e}")
    dist.destroy_process_group()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        context = torch.multiprocessing.get_context("spawn")
        ranks = [context.Process(target=train, args=(r, f"{folder}/store")) for r in range(RANKS)]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
    sys.exit(any(process.exitcode for process in ranks[1:]))


if __name__ == "__main__":
    main()
