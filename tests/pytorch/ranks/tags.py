"""tags.py cpu [TEST]...: as calls.py, for how the CPU's messages are matched."""

import random
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from case import LARGE, NEXT, PREVIOUS, RANK, RANKS, Case, blank, equal, main, of, strided


def message(rank, tag, size):
    return of(rank + tag, size).byte()


class Tags(Case):
    def test_receives_in_any_order_get_their_tags_messages_in_order(self):
        forms = [(tag, size) for tag in (7, 0, -1) for size in (0, 4, 1000, LARGE)]
        for seed in range(4):
            tags = [tag for tag, _ in forms]
            random.Random(seed).shuffle(tags)
            sizes = {tag: [size for each, size in forms if each == tag] for tag in tags}
            wanted = [(tag, sizes[tag].pop(0)) for tag in tags]
            sends = [dist.isend(message(RANK, *form), NEXT, tag=form[0]) for form in forms]
            received = [blank(size).byte() for _, size in wanted]
            call = dist.irecv if seed % 2 else dist.recv
            works = [call(to, PREVIOUS, tag=tag) for to, tag in zip(received, tags, strict=True)]
            for work in sends + (works if seed % 2 else []):
                work.wait()
            equal(received, [message(PREVIOUS, *form) for form in wanted])

    def test_a_receive_from_any_source_names_it(self):
        if RANK:
            dist.send(of(RANK + 1, 4), 0, tag=5)
            for _ in range(3):
                dist.send(of(RANK, 4, 3), 0, tag=9)
            return
        sources = []
        for _ in range(6):
            tensor = strided(blank(4, 3))
            sources.append(dist.recv(tensor, tag=9))
            equal(tensor, of(sources[-1], 4, 3))
        self.assertEqual(sorted(sources), [1, 1, 1, 2, 2, 2])
        for rank in RANKS[1:]:
            dist.recv(tensor := blank(4), rank, tag=5)
            equal(tensor, of(rank + 1, 4))

    def test_a_receive_is_matched_while_the_script_is_elsewhere(self):
        for source in (PREVIOUS, None):
            work = dist.irecv(tensor := blank(LARGE), source, tag=3)
            dist.barrier()
            if RANK:
                dist.send(of(RANK, LARGE), NEXT, tag=3)
            dist.barrier()
            if not RANK:
                dist.send(of(RANK, LARGE), NEXT, tag=3)
            work.wait()
            equal(tensor, of(PREVIOUS, LARGE))

    def test_a_receive_that_nobody_waits_for_has_no_deadline(self):
        group = self.connected_group()
        work = dist.irecv(tensor := blank(4), PREVIOUS, group, tag=1)
        group.set_timeout(timedelta(milliseconds=200))
        time.sleep(1)
        self.assertFalse(work.is_completed())
        group.set_timeout(timedelta(seconds=60))
        dist.barrier()
        dist.send(of(RANK, 4), NEXT, group, tag=1)
        work.wait()
        equal(tensor, of(PREVIOUS, 4))

    def test_a_receive_that_nobody_waits_for_does_not_hold_up_the_end(self):
        group = dist.new_group()
        works = [dist.irecv(blank(4), source, group) for source in (PREVIOUS, None)]
        dist.destroy_process_group(group)
        for work in works:
            self.assertRaisesRegex(dist.DistBackendError, "ended before a send", work.wait)

    def test_a_deferred_receive_keeps_its_turn(self):
        first, second = of(RANK, LARGE), blank(LARGE)
        if RANK == 0:
            works = [dist.isend(first, 2), dist.irecv(first, 1), dist.irecv(second)]
        if RANK == 1:
            works = [dist.isend(of(number, LARGE), 0) for number in (3, 4)]
        dist.barrier()
        if RANK == 2:
            time.sleep(0.2)
            works = [dist.irecv(second, 0)]
        for work in reversed(works):
            work.wait()
        if RANK == 0:
            equal([first, second], [of(3, LARGE), of(4, LARGE)])

    def test_waiting_for_any_source_ends(self):
        group = self.connected_group()
        with self.assertRaisesRegex(dist.DistBackendError, "rank 0 .* any rank to send with tag 4"):
            if not RANK:
                group.set_timeout(timedelta(milliseconds=200))
            dist.recv(blank(1), None, group, tag=4)

    def test_sizes_that_differ_fail_every_rank_and_deliver_nothing(self):
        group = self.connected_group()
        tensor = blank(8)
        with self.assertRaisesRegex(dist.DistBackendError, "sent 16 bytes with tag 2, .* has 32"):
            if RANK == 0:
                dist.send(of(0, 4), 1, group, tag=2)
            if RANK == 1:
                dist.recv(tensor, 0, group, tag=2)
            dist.barrier(group)
        equal(tensor, torch.zeros(8))


if __name__ == "__main__":
    main()
