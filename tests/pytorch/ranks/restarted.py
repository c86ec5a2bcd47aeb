"""Rank 0 of the first attempt is killed once its id is in the store. In the second it is late."""

import os
import signal
import threading
import time

import torch
import torch.distributed as dist

rank, attempt = int(os.environ["RANK"]), int(os.environ["TORCHELASTIC_RESTART_COUNT"])
store, _, size = next(dist.rendezvous("env://"))
store = dist.PrefixStore("job", store)


def die_after_publishing():
    own = store.clone()
    while not any(key.endswith("byway/host") for key in own.list_keys()):
        time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGKILL)


if (attempt, rank) == (0, 0):
    threading.Thread(target=die_after_publishing).start()
elif attempt == 0:
    signal.pause()  # torchrun ends it
elif rank == 0:
    store.wait(["about to join"])
    time.sleep(1)
else:
    store.set("about to join", "")
dist.init_process_group("byway", store=store, rank=rank, world_size=size)
dist.all_reduce(total := torch.ones(1))
os.write(1, b"%d\n" % int(total))
dist.destroy_process_group()
