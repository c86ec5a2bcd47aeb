"""The plug-in in NIXL_PLUGIN_DIR, through NIXL's Python API.

TEST_DEVICE is `cuda` for PyTorch's tensors on real GPUs, or `simulated`; without it, all memory is
the host's. TEST_PATHS stands for BYWAY_PATHS.
"""

import importlib.util
import os
import sys
import unittest
from pathlib import Path

if not Path(os.environ.get("NIXL_PLUGIN_DIR", ""), "libplugin_BYWAY.so").exists():
    print("skipped: the plug-in is built only with -Dnixl")
    sys.exit(77)
if not importlib.util.find_spec("nixl"):
    print(f"skipped: {sys.executable} lacks the package nixl")
    sys.exit(77)

import numpy as np
from node import HOST, Node, Refused, pattern, until

DEVICE = os.environ.get("TEST_DEVICE")
GPU, OTHER_GPU = (HOST, HOST) if not DEVICE else (0, 1) if DEVICE == "simulated" else (0, 0)
SIZE = 1 << 20
FAILED = "nixlBackendError"


class Region:
    """Registered memory, and what it should hold."""

    seeds = iter(range(1 << 30))

    def __init__(self, node, gpu, size=SIZE, is_writable=True):
        self.node = node
        self.data = pattern(next(self.seeds), size)
        self.kind = "DRAM" if gpu is HOST else "VRAM"
        self.address = node.allocate(self.data, gpu, is_writable)
        self.row = (self.address, size, gpu or 0)
        node.register(self.kind, self.row)

    def refill(self):
        self.data = pattern(next(self.seeds), len(self.data))
        self.node.write(self.address, self.data)

    def pieces(self, offsets, size):
        rows = np.empty((len(offsets), 3), np.uint64)
        rows[:] = (self.address, size, self.row[2])
        rows[:, 0] += np.asarray(offsets, np.uint64)
        return rows

    def whole(self):
        return self.kind, self.pieces([0], len(self.data))


class Case(unittest.TestCase):
    def node(self, name, **variables):
        paths = os.environ.get("TEST_PATHS", "")
        node = Node(name, BYWAY_IFNAME="lo", BYWAY_NCCL_CONF="0", BYWAY_PATHS=paths, **variables)
        self.addCleanup(node.close)
        return node

    def introduce(self, node, other):
        node.nixl("add_remote_agent", other.nixl("get_agent_metadata"))

    def pair(self, size=SIZE, **variables):
        """The initiator and its region, then the target and its."""
        a, b = self.node("a", **variables), self.node("b", **variables)
        mine, theirs = Region(a, GPU, size), Region(b, OTHER_GPU, size)
        self.introduce(a, b)
        return a, mine, b, theirs

    def check(self, *regions):
        for region in regions:
            wrong = np.count_nonzero(region.node.read(region.address) != region.data)
            self.assertEqual(wrong, 0, f"wrong bytes in {region.node.name}")

    def reading(self, mine, theirs):
        return mine.node.request("READ", mine.whole(), theirs.whole(), theirs.node.name)

    def read(self, mine, theirs):
        theirs.refill()
        mine.node.run(self.reading(mine, theirs))
        mine.data = theirs.data.copy()
        self.check(mine)

    def scatter(self, operation, pairs, prepared=False, size=1001, count=300):
        """One request, whose pieces take turns among the pairs of regions."""
        a, b = pairs[0][0].node, pairs[0][1].node
        random = np.random.default_rng(count)
        here, there = [], []
        for mine, theirs in pairs:
            near, far = (
                random.permutation(len(region.data) // size)[:count] * size
                for region in (mine, theirs)
            )
            here.append(mine.pieces(near, size))
            there.append(theirs.pieces(far, size))
            near, far = (np.add.outer(offsets, np.arange(size)) for offsets in (near, far))
            if operation == "READ":
                mine.data[near] = theirs.data[far]
            else:
                theirs.data[far] = mine.data[near]
        local = pairs[0][0].kind, np.stack(here, 1).reshape(-1, 3)
        remote = pairs[0][1].kind, np.stack(there, 1).reshape(-1, 3)
        request = a.request(operation, local, remote, b.name, b"all\0there", prepared)
        self.assertEqual(a.run(request), len(pairs) * count * size)
        self.assertEqual(b.notifications(a.name, 1), [b"all\0there"])
        self.check(*(region for pair in pairs for region in pair))
        a.release(request)


class Transfers(Case):
    def test_reads_and_writes(self):
        a, b = self.node("a"), self.node("b")
        pairs = [(Region(a, GPU), Region(b, OTHER_GPU)) for _ in range(3)]
        self.introduce(a, b)
        for prepared in (False, True):
            for operation in ("READ", "WRITE"):
                for _, theirs in pairs:
                    theirs.refill()
                self.scatter(operation, pairs, prepared)
        self.assertNotIn("byway:", a.log() + b.log())

    def test_a_request_is_posted_again(self):
        a, mine, b, theirs = self.pair()
        request = a.request("WRITE", mine.whole(), theirs.whole(), "b")
        for notification in (b"first", b"second"):
            mine.refill()
            theirs.data = mine.data
            a.run(request, notification)
            self.assertEqual(b.notifications("a", 1), [notification])
            self.check(theirs)

    def test_an_agent_reaches_itself(self):
        a = self.node("a")
        self.scatter("WRITE", [(Region(a, GPU), Region(a, OTHER_GPU))])
        self.scatter("READ", [(Region(a, HOST), Region(a, GPU))], prepared=True)

    @unittest.skipUnless(DEVICE, "there is no GPU")
    def test_between_host_and_device_memory(self):
        a, b = self.node("a"), self.node("b")
        for here, there in ((HOST, GPU), (GPU, HOST)):
            pairs = [(Region(a, here), Region(b, there))]
            self.introduce(a, b)
            for operation in ("READ", "WRITE"):
                pairs[0][0].refill()
                self.scatter(operation, pairs)

    @unittest.skipIf(GPU == OTHER_GPU, "it takes two GPUs")
    def test_a_list_spans_gpus(self):
        a, b = self.node("a"), self.node("b")
        pairs = [(Region(a, here), Region(b, there)) for here, there in ((0, 0), (0, 1), (1, 0))]
        self.introduce(a, b)
        self.scatter("WRITE", pairs, prepared=True)

    def test_more_pieces_than_one_transfer_takes(self):
        _, mine, _, theirs = self.pair(2 * SIZE)
        self.scatter("WRITE", [(mine, theirs)], size=1, count=(1 << 20) + 5)

    def test_read_only_memory_is_read_and_not_written(self):
        a, b = self.node("a"), self.node("b")
        mine, theirs = Region(a, GPU), Region(b, HOST, is_writable=False)
        self.introduce(a, b)
        request = a.request("WRITE", mine.whole(), theirs.whole(), "b")
        self.assertRaisesRegex(Refused, "without BYWAY_WRITE", a.run, request)
        self.scatter("READ", [(mine, theirs)])

    def test_empty_pieces(self):
        a, mine, b, theirs = self.pair()
        a.register(mine.kind, (0, 0, mine.row[2]))
        local, remote = ((region.kind, region.pieces([5], 0)) for region in (mine, theirs))
        a.run(a.request("WRITE", local, remote, "b", b"nothing"))
        self.assertEqual(b.notifications("a", 1), [b"nothing"])

    def test_notifications_keep_their_order_and_outlast_their_sender(self):
        a, _, b, _ = self.pair()
        messages = [b"", bytes(range(256)) * 256, *(b"%d" % i for i in range(50))]
        for message in messages:
            a.nixl("send_notif", "b", message)
        a.nixl("remove_remote_agent", "b")
        a.leave()
        self.assertEqual(b.notifications("a", len(messages)), messages)


class Failures(Case):
    def test_nothing_is_written_after_a_release(self):
        for is_connected in (True, False):
            a, mine, b, theirs = self.pair(8 * SIZE)
            later = Region(a, GPU, 8 * SIZE)
            if is_connected:
                self.read(mine, theirs)
            b.pause()
            request = self.reading(mine, theirs)
            a.post(request)
            if not DEVICE or not is_connected:  # mapped memory is read without its owner
                self.assertEqual(a.state(request), "PROC")
            a.release(request)
            mine.refill()
            b.resume()
            self.read(later, theirs)
            self.check(mine)

    def test_a_paused_peer_holds_up_no_other(self):
        a, mine, b, theirs = self.pair()
        c = self.node("c")
        other, others = Region(a, GPU), Region(c, OTHER_GPU)
        self.introduce(a, c)
        b.pause()
        request = self.reading(mine, theirs)
        self.assertEqual(a.post(request), "PROC")
        a.nixl("send_notif", "b", b"hello")
        self.read(other, others)
        b.resume()
        a.wait(request)
        mine.data = theirs.data
        self.check(mine)
        self.assertEqual(b.notifications("a", 1), [b"hello"])

    def test_an_outage_is_not_for_ever(self):
        a, b = self.node("a", BYWAY_TIMEOUT_PEER="3"), self.node("b", BYWAY_TIMEOUT_PEER="3")
        mine, theirs = Region(a, GPU), Region(b, HOST)
        self.introduce(a, b)
        self.read(mine, theirs)
        b.pause()
        self.assertRaisesRegex(Refused, FAILED, a.run, self.reading(mine, theirs))
        self.assertRegex(a.log(), "byway: NIXL: a read from 'b' failed: .*stopped or frozen")
        b.resume()
        self.read(mine, theirs)

    def test_a_killed_peer(self):
        a, b = self.node("a"), self.node("b")
        mine, theirs = Region(a, GPU), Region(b, HOST)
        self.introduce(a, b)
        self.read(mine, theirs)
        b.pause()
        request = self.reading(mine, theirs)
        self.assertEqual(a.post(request), "PROC")
        b.kill()
        self.assertRaisesRegex(Refused, FAILED, a.wait, request)
        self.assertRaisesRegex(Refused, FAILED, a.run, request)
        self.assertEqual(a.log().count("byway: NIXL: a read from 'b' failed: "), 2, a.log())
        a.release(request)
        a.nixl("remove_remote_agent", "b")
        theirs = Region(self.node("b"), OTHER_GPU)
        self.introduce(a, theirs.node)
        self.read(mine, theirs)

    def test_an_agent_is_removed_and_added_again(self):
        for is_notifying in (False, True):  # which keeps the connection open
            a, mine, b, theirs = self.pair()
            later = Region(a, GPU)
            self.read(mine, theirs)
            b.pause()
            request = self.reading(mine, theirs)
            a.post(request)
            if is_notifying:
                a.nixl("send_notif", "b", b"goodbye")
            a.nixl("remove_remote_agent", "b")
            mine.refill()
            b.resume()
            if is_notifying:
                self.assertEqual(b.notifications("a", 1), [b"goodbye"])
            self.introduce(a, b)
            self.read(later, theirs)
            self.check(mine)
            self.assertRaises(Refused, a.run, request)

    def test_deregistered_memory_is_not_reached(self):
        a, mine, b, theirs = self.pair()
        self.read(mine, theirs)
        mine.refill()
        request = a.request("WRITE", mine.whole(), theirs.whole(), "b")
        b.deregister(theirs.kind, theirs.row)
        self.assertRaisesRegex(Refused, FAILED, a.run, request)
        self.assertRegex(a.log(), "a write to 'b' failed: .*withdrawn")
        a.deregister(mine.kind, mine.row)
        self.assertRaisesRegex(Refused, FAILED, a.run, request)
        self.assertIn("its memory was deregistered", a.log())
        self.check(mine, theirs)

    def test_bad_calls_name_their_cause(self):
        a = self.node("a")
        self.assertRaisesRegex(Refused, "NIXL: .*GPU", a.register, "VRAM", (4096, 4096, 99))
        long = bytes(1 << 24)
        self.assertRaisesRegex(Refused, "NIXL: .* more than", a.nixl, "send_notif", "a", long)


class HungLink(Case):
    """Needs the simulator's fault `late-hang` between GPUs 0 and 1."""

    def test_lent_memory_is_not_released(self):
        a, mine, b, theirs = self.pair(
            32 * SIZE, BYWAY_TIMEOUT_STALL="1", BYWAY_TIMEOUT_OPERATION="3"
        )
        self.addCleanup(a.kill)
        self.addCleanup(b.kill)
        request = self.reading(mine, theirs)

        def is_lent():
            if a.state(request) == "DONE":
                a.post(request)
            return "waiting up to 10 minutes for the memory" in a.log()

        a.post(request)
        until(is_lent)
        self.assertEqual(a.state(request), "PROC")
        a.pipe.send(("release", (request,)))
        self.assertFalse(a.pipe.poll(2), "the release returned")


if __name__ == "__main__":
    unittest.main(defaultTest=["Transfers", "Failures"])
