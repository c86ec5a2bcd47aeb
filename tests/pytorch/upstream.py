"""upstream.py [TEST]...: PyTorch's own tests of torch.distributed, on the backend and the CPU.

Those that name other backends, or need GPUs, skip themselves.
"""

import importlib
import json
import os
import tempfile
import unittest

FOLDER = tempfile.TemporaryDirectory()
os.environ.update(BACKEND="byway", WORLD_SIZE="3", TEMP_DIR=FOLDER.name)
os.environ.update(BYWAY_IFNAME="lo", GLOO_SOCKET_IFNAME="lo", CUDA_VISIBLE_DEVICES="")

# These read the environment as they are imported.
torch = importlib.import_module("torch")
common = importlib.import_module("torch.testing._internal.common_distributed")
for feature in ("plugin", "ddp", "subgroup"):
    common.DistTestCases.backend_feature[feature].add("byway")
upstream = importlib.import_module("torch.testing._internal.distributed.distributed_test")


class Upstream(upstream.TestDistBackend, upstream.DistributedTest._DistTestBase):
    def setUp(self):
        super().setUp()
        # A spawned rank would spend seconds importing PyTorch, for each test.
        self._start_processes(torch.multiprocessing.get_context("fork").Process)

    @unittest.skip("it expects the name of a built-in backend")
    def test_ddp_logging_data_cpu(self):
        pass


if __name__ == "__main__":
    result = unittest.main(verbosity=2, exit=False).result
    failed = len(result.errors) + len(result.failures)
    print(json.dumps({"passed": result.testsRun - len(result.skipped) - failed, "failed": failed}))
