"""calls.py DEVICE [TEST]...: every rank runs these tests, in step. It needs three ranks."""

import contextlib
import functools
import operator
import os
import random
import time
import unittest
import weakref
from datetime import timedelta

import byway_torch
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from case import (
    DEVICE,
    LARGE,
    NEXT,
    PREVIOUS,
    RANK,
    RANKS,
    SIZE,
    Case,
    blank,
    equal,
    in_every_form,
    join,
    main,
    of,
    on_cpu,
    on_gpu,
    strided,
    total,
)
from torch.distributed import ReduceOp
from torch.testing import assert_close


class Collectives(Case):
    @in_every_form
    def test_all_reduce(self, form, call):
        for shape in ((), (0,), (4, 3), (301, 1001)):
            tensor = form(of(RANK, *shape)) if shape else of(RANK)
            call(dist.all_reduce, tensor)
            equal(tensor, total(*shape))

    def test_types_and_reductions(self):
        folds = {"SUM": torch.sum, "PRODUCT": torch.prod, "MIN": torch.amin, "MAX": torch.amax}
        whole = (torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64)
        everyone = torch.stack([of(rank, 37) for rank in RANKS])
        for dtype in (*whole, torch.float16, torch.bfloat16, torch.float32, torch.float64):
            for name, fold in folds.items():
                with self.subTest(dtype=dtype, op=name):
                    tensor = of(RANK, 37, dtype=dtype)
                    dist.all_reduce(tensor, getattr(ReduceOp, name))
                    equal(tensor, fold(everyone, 0).to(dtype))

    def test_8_bit_floats_reduce(self):
        for dtype in (torch.float8_e4m3fn, torch.float8_e5m2):
            tensor = torch.tensor([1, RANK, -0.5]).to(dtype).to(DEVICE)
            dist.all_reduce(tensor)
            self.assertEqual(tensor.cpu().float().tolist(), [3, 3, -1.5])

    @in_every_form
    def test_bitwise_reductions(self, form, call):
        def bits_of(rank, dtype):
            seeded = torch.Generator().manual_seed(rank)
            words = torch.randint(-(2**63), 2**63 - 1, (SIZE * 2, 3), generator=seeded)
            return (words > 0 if dtype == torch.bool else words.to(dtype)).to(DEVICE)

        folds = {"BAND": operator.and_, "BOR": operator.or_, "BXOR": operator.xor}
        for dtype in (torch.bool, torch.uint8, torch.int16, torch.int64):
            for name, fold in folds.items():
                op = getattr(ReduceOp, name)
                expected = functools.reduce(fold, (bits_of(rank, dtype) for rank in RANKS))
                tensor = form(bits_of(RANK, dtype))
                share = form(blank(2, 3).to(dtype))
                call(dist.reduce_scatter, share, list(tensor.chunk(SIZE)), op)
                call(dist.all_reduce, tensor, op)
                equal([tensor, share], [expected, expected.chunk(SIZE)[RANK]])
        for shape in ((), (0,)):
            tensor = torch.full(shape, 1 << RANK, device=DEVICE)
            call(dist.all_reduce, tensor, ReduceOp.BOR)
            equal(tensor, torch.full_like(tensor, 7))

    def test_average_and_premultiplied_sum(self):
        tensor = of(RANK, 9)
        dist.all_reduce(tensor, ReduceOp.AVG)
        assert_close(tensor, total(9) / SIZE)
        for factor in (0.5, torch.tensor([0.5], device=DEVICE)):
            tensor = of(RANK, 9, dtype=torch.bfloat16)
            dist.all_reduce(tensor, dist._make_nccl_premul_sum(factor))
            equal(tensor.float(), total(9) / 2)

    def test_the_average_of_equal_inputs_is_that_input(self):
        for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64):
            limits = torch.finfo(dtype)
            values = [2e-7, 0.1, limits.tiny * limits.eps, limits.max, limits.min, torch.inf]
            self.check_average_of_equal(torch.tensor(values, dtype=dtype))
        for dtype in (torch.int8, torch.uint8, torch.int32, torch.int64):
            limits = torch.iinfo(dtype)
            self.check_average_of_equal(torch.tensor([100, limits.max, limits.min], dtype=dtype))

    def check_average_of_equal(self, values):
        tensor = values.to(DEVICE, copy=True)
        dist.all_reduce(tensor, ReduceOp.AVG)
        equal(tensor.cpu(), values)

    def test_bool_stays_bool(self):
        for op, expected in ((ReduceOp.SUM, [1, 1, 0]), (ReduceOp.BAND, [1, 0, 0])):
            tensor = torch.tensor([True, RANK == 1, False], device=DEVICE)
            dist.all_reduce(tensor, op)
            self.assertEqual(tensor.view(torch.uint8).tolist(), expected)

    def test_any_type_moves(self):
        for dtype in (torch.complex64, torch.int16, torch.float8_e4m3fn):
            output = blank(SIZE * 7).to(dtype)
            dist.all_gather_into_tensor(output, of(RANK, 7, dtype=dtype))
            expected = torch.cat([of(rank, 7) for rank in RANKS]).to(dtype)
            equal(output.view(torch.uint8), expected.view(torch.uint8))

    @in_every_form
    def test_reduce_and_broadcast(self, form, call):
        tensor = form(of(RANK, 4, 3))
        call(dist.reduce, tensor, 1)
        equal(tensor, total(4, 3) if RANK == 1 else of(RANK, 4, 3))
        call(dist.broadcast, tensor, 1)
        equal(tensor, total(4, 3))

    @in_every_form
    def test_all_gather(self, form, call):
        output = form(blank(SIZE * 4, 3))
        call(dist.all_gather_into_tensor, output, form(of(RANK, 4, 3)))
        equal(output, torch.cat([of(rank, 4, 3) for rank in RANKS]))
        for rows in ([4] * SIZE, RANKS):
            outputs = [form(blank(rows[rank], 3)) for rank in RANKS]
            call(dist.all_gather, outputs, form(of(RANK, rows[RANK], 3)))
            equal(outputs, [of(rank, rows[rank], 3) for rank in RANKS])

    @in_every_form
    def test_reduce_scatter(self, form, call):
        output = form(blank(4, 3))
        call(dist.reduce_scatter_tensor, output, form(of(RANK, SIZE * 4, 3)))
        equal(output, total(SIZE * 4, 3).chunk(SIZE)[RANK])
        for rows in ([4] * SIZE, RANKS):
            output = form(blank(rows[RANK], 3))
            inputs = [form(of(RANK, rows[rank], 3) * (rank + 1)) for rank in RANKS]
            call(dist.reduce_scatter, output, inputs)
            equal(output, total(rows[RANK], 3) * (RANK + 1))

    def test_in_place_forms(self):
        tensor = of(RANK, SIZE * 7)
        dist.reduce_scatter_tensor(tensor.chunk(SIZE)[RANK], tensor)
        dist.all_gather_into_tensor(tensor, tensor.chunk(SIZE)[RANK])
        equal(tensor, total(SIZE * 7))

    @in_every_form
    def test_all_to_all(self, form, call):
        output = form(blank(SIZE * 2, 3))
        call(dist.all_to_all_single, output, form(of(RANK, SIZE * 2, 3)))
        equal(output, torch.cat([of(rank, SIZE * 2, 3).chunk(SIZE)[RANK] for rank in RANKS]))

        # Rank 0 neither sends nor receives anything.
        inputs = [of(RANK + rank, RANK * rank * (rank + 1), 3) for rank in RANKS]
        expected = [of(RANK + rank, rank * RANK * (RANK + 1), 3) for rank in RANKS]
        outputs = [form(torch.zeros_like(block)) for block in expected]
        output = form(torch.cat(outputs))
        rows = [[len(block) for block in side] for side in (outputs, inputs)]
        call(dist.all_to_all_single, output, form(torch.cat(inputs)), *rows)
        equal(output, torch.cat(expected))
        call(dist.all_to_all, outputs, [form(block) for block in inputs])
        equal(outputs, expected)

    @in_every_form
    def test_gather_and_scatter(self, form, call):
        blocks = [form(blank(4, 3)) for _ in RANKS] if RANK == 2 else None
        call(dist.gather, form(of(RANK, 4, 3)), blocks, 2)
        output = form(blank(4, 3))
        call(dist.scatter, output, blocks and blocks[::-1], 2)
        equal(output, of(SIZE - 1 - RANK, 4, 3))

    @unittest.skipUnless(hasattr(dist, "gather_single"), "this PyTorch has no gather_single")
    def test_gather_into_one_tensor(self):
        output = blank(SIZE * 4) if RANK == 1 else None
        dist.gather_single(of(RANK, 4), output, 1)
        if RANK == 1:
            equal(output, torch.cat([of(rank, 4) for rank in RANKS]))

    def test_objects(self):
        gathered = [None] * SIZE
        dist.all_gather_object(gathered, {"rank": "x" * RANK})
        self.assertEqual(gathered, [{"rank": "x" * rank} for rank in RANKS])
        shared = [f"from {RANK}", RANK]
        dist.broadcast_object_list(shared, 2)
        self.assertEqual(shared, ["from 2", 2])
        mine = [None]
        dist.scatter_object_list(mine, [str(rank) for rank in RANKS], 1)
        self.assertEqual(mine, [str(RANK)])

    def test_coalescing(self):
        tensors = [of(RANK, 5), strided(of(RANK, 4, 3))]
        with dist._coalescing_manager():
            for tensor in tensors:
                dist.all_reduce(tensor)
        equal(tensors, [total(5), total(4, 3)])
        tensors = [of(RANK, 5) for _ in RANKS]
        with dist._coalescing_manager(device=tensors[0].device, async_ops=True) as manager:
            for root in RANKS:
                dist.broadcast(tensors[root], root)
        manager.wait()
        equal(tensors, [of(root, 5) for root in RANKS])

    def test_all_gather_coalesced(self):
        outputs = [[blank(5), strided(blank(4, 3))] for _ in RANKS]
        dist.all_gather_coalesced(outputs, [of(RANK, 5), of(RANK + 1, 4, 3)])
        equal(outputs, [[of(rank, 5), of(rank + 1, 4, 3)] for rank in RANKS])

    def test_functional_collectives(self):
        world = dist.group.WORLD
        inputs = [of(RANK, SIZE * count) for count in (2, 5)]
        shares = functional.reduce_scatter_tensor_coalesced(inputs, "sum", [0, 0], world)
        wholes = functional.all_gather_into_tensor_coalesced([s.wait() for s in shares], world)
        equal([whole.wait() for whole in wholes], [total(SIZE * 2), total(SIZE * 5)])

    def test_parameters_and_inference_tensors(self):
        parameter = torch.nn.Parameter(strided(of(RANK, 4, 3)))
        dist.broadcast(parameter, 0)
        equal(parameter.detach(), of(0, 4, 3))
        with torch.inference_mode():
            tensor = strided(of(RANK, 4, 3))
            future = dist.all_reduce(tensor, async_op=True).get_future()
        equal(future.wait(), [total(4, 3)])

    def test_bad_calls_are_refused_and_do_no_harm(self):
        small = blank(4)
        rest = [small] * (SIZE - 1)
        for message, function, *arguments in (
            ("has 4 elements, and needs 12", dist.all_gather_into_tensor, blank(4), small),
            ("of Float and of Double", dist.all_gather_into_tensor, blank(12).double(), small),
            ("one for each of 3 ranks", dist.reduce_scatter, small, rest),
            ("do not divide", dist.all_to_all_single, blank(4), small),
            ("do not share out", dist.all_to_all_single, blank(4), small, [5, -1, 0], [4, 0, 0]),
            ("for integers and bool", dist.all_reduce, small, ReduceOp.BXOR),
            ("cannot be reduced", dist.all_reduce, small.to(torch.float8_e5m2fnuz)),
            ("no rank 3", dist.group.WORLD.broadcast, small, 3),
            ("elements overlap", dist.all_reduce, blank(1).expand(4)),
            ("sparse", dist.all_reduce, torch.ones(3).to_sparse()),
            ("overlap", dist.reduce_scatter_tensor, (whole := blank(12))[1:5], whole),
        ):
            with self.subTest(message), self.assertRaisesRegex(ValueError, f"byway: .*{message}"):
                function(*arguments)
        self.test_in_place_forms()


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

    def test_a_ring_can_be_a_groups_first_use(self):
        for order in (1, -1):
            group = self.group()
            received = blank(LARGE)
            calls = [(dist.isend, of(RANK, LARGE), NEXT), (dist.irecv, received, PREVIOUS)]
            for work in [call(*arguments, group) for call, *arguments in calls[::order]]:
                work.wait()
            equal(received, of(PREVIOUS, LARGE))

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


class Works(Case):
    def test_futures_chain(self):
        def again(future):
            return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

        future = dist.all_reduce(strided(of(RANK, 40, 3)), async_op=True).get_future()
        equal(future.then(again).wait(), total(40, 3) * SIZE)

    @unittest.skipIf(DEVICE.type == "cuda", "a GPU's futures are complete at once")
    def test_a_receive_holds_up_no_future(self):
        group = self.connected_group()
        received = dist.irecv(blank(3), PREVIOUS, group).get_future()
        reduced = dist.all_reduce(of(RANK, 3), group=group, async_op=True).get_future()
        equal(reduced.wait(), [total(3)])
        dist.send(of(RANK, 3), NEXT, group)
        equal(received.wait(), [of(PREVIOUS, 3)])

    def test_dropped_tensors_live_until_the_end_and_no_longer(self):
        if RANK:
            dist.all_reduce(torch.zeros(1), group=self.side)
        tensor = of(RANK, 100_000)
        storage = weakref.ref(tensor.untyped_storage())
        dist.all_reduce(tensor, async_op=True)
        if not RANK:
            del tensor
            self.assertIsNotNone(storage())
            dist.all_reduce(torch.zeros(1), group=self.side)
        dist.barrier()
        if RANK:
            equal(tensor, total(100_000))
            del tensor
        dist.barrier()
        self.assertIsNone(storage())

    def test_polling_and_a_timeout_for_one_wait(self):
        tensor = strided(of(RANK, 4, 3))
        if RANK:
            dist.all_reduce(torch.zeros(1), group=self.side)
        work = dist.all_reduce(tensor, async_op=True)
        if not RANK:
            self.assertFalse(work.is_completed())
            with self.assertRaisesRegex(dist.DistBackendError, "has not ended after 20 ms"):
                work.wait(timedelta(milliseconds=20))
            dist.all_reduce(torch.zeros(1), group=self.side)
        while not work.is_completed():
            time.sleep(0.001)
        equal(tensor, total(4, 3))

    def test_the_profiler_sees_it(self):
        with torch.autograd.profiler.profile() as profile:
            dist.all_reduce(blank(1))
        self.assertIn("byway:all_reduce", [event.name for event in profile.function_events])

    @classmethod
    def setUpClass(cls):
        dist.all_reduce(blank(1))
        cls.side = dist.new_group()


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


if __name__ == "__main__":
    main()
