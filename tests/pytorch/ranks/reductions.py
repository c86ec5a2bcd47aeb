"""Each reduction, for each type."""

import functools
import operator

import torch
import torch.distributed as dist
from case import (
    DEVICE,
    RANK,
    RANKS,
    SIZE,
    Case,
    blank,
    equal,
    in_every_form,
    of,
    total,
)
from torch.distributed import ReduceOp
from torch.testing import assert_close


class Reductions(Case):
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
