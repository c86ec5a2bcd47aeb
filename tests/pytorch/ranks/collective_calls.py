"""Each collective, in each of its forms."""

import unittest

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from case import RANK, RANKS, SIZE, Case, blank, equal, in_every_form, of, strided, total
from torch.distributed import ReduceOp


class Collectives(Case):
    @in_every_form
    def test_all_reduce(self, form, call):
        for shape in ((), (0,), (4, 3), (301, 1001)):
            tensor = form(of(RANK, *shape)) if shape else of(RANK)
            call(dist.all_reduce, tensor)
            equal(tensor, total(*shape))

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
