"""byway-perf --predict, on made-up hosts whose answers can be worked out by hand."""

import json
import unittest

from harness import ToolTest
from machines import bus, nccl, nccl_gpu, nccl_link, nccl_switch

GIB = 1 << 30
SWITCH = '<nvlink target="0000:f0:00.0" count="18" tclass="0x068000"/>'
COLLECTIVES = "allreduce reduce broadcast allgather reducescatter alltoall gather scatter barrier"


def nic(number, gbit, name="mlx5_"):
    port = 'port="1"' if name == "mlx5_" else 'port="0"'
    net = f'<nic><net name="{name}{number}" {port} speed="{gbit}000"/></nic>'
    return f'<pci busid="{bus(100 + number)}" class="0x020000">{net}</pci>'


def server(gpus=8, gpus_per_nic=1, gbit=400, links=SWITCH):
    """PCIe 5 switches, each with a NIC and its GPUs."""
    groups = (range(first, first + gpus_per_nic) for first in range(0, gpus, gpus_per_nic))
    switches = (
        nccl_switch(number, *(nccl_gpu(gpu, links) for gpu in group), nic(number, gbit))
        for number, group in enumerate(groups)
    )
    return nccl("".join(switches)).replace("16.0 GT/s", "32.0 GT/s")


class Predict(ToolTest):
    def write(self, text):
        file = self.new_folder() / "host.xml"
        file.write_text(text)
        return str(file)

    def ask(self, operation, host, hosts, size, *options, **variables):
        command = ("byway-perf", operation, "--predict", self.write(host), "--hosts", str(hosts))
        return self.report(*command, "--sizes", str(size), *options, **variables)

    def predict(self, *arguments, **variables):
        (result,) = self.ask(*arguments, **variables)["results"]
        return result["predicted"]

    def assert_near(self, value, expected):
        self.assertAlmostEqual(value / expected, 1, delta=0.02)

    def test_large_collectives_fill_every_nic(self):
        for hosts in 8, 512:
            ranks = 8 * hosts
            for operation, size, laps in (
                ("allreduce", 4 * GIB, 2),
                ("allgather", 4 * GIB // ranks, 1),
                ("reducescatter", 4 * GIB // ranks, 1),
            ):
                with self.subTest(operation, hosts=hosts):
                    found = self.predict(operation, server(), hosts, size)
                    least = laps * 4 * GIB * (hosts - 1) // ranks
                    self.assertEqual(found["nic_bytes"], least)
                    self.assertEqual(found["network_bytes"], least * ranks)
                    self.assert_near(found["link_bound_us"], least / 50e3)
                    self.assertGreaterEqual(found["of_link_bound"], 0.9)
                    self.assertLessEqual(found["of_link_bound"], 1)
                    bus_bytes = laps * 4 * GIB * (ranks - 1) / ranks
                    self.assert_near(found["bus_gb_per_s"], bus_bytes / found["time_us"] / 1e3)

    def test_middle_sizes_fill_the_nics_of_many_hosts(self):
        self.assertGreater(self.predict("allreduce", server(), 512, "1G")["of_link_bound"], 0.85)

    def test_a_small_all_reduce_takes_few_steps(self):
        self.assertLessEqual(self.predict("allreduce", server(), 512, "1K")["dependent_steps"], 24)

    def test_each_step_costs_its_latency(self):
        free = ("--chunk-us", "0", "--launch-us", "0", "--per-message-us", "0")
        delays = ("--network-us", "1000", "--local-us", "100")
        found = self.predict("allreduce", server(), 4, 64, *free, *delays)
        self.assertEqual((found["dependent_steps"], found["network_steps"]), (3, 1))
        self.assert_near(found["time_us"], 1200)
        self.assert_near(found["link_bound_us"], 1000)

    def test_the_bound_counts_the_best_tree(self):
        """Where a message takes only its sender's time, the hosts that know double each step."""
        delays = ("--network-us", "0", "--per-message-us", "100")
        self.assert_near(self.predict("barrier", server(1), 64, 0, *delays)["link_bound_us"], 600)

    def test_gpus_share_their_nic(self):
        for sharing in 1, 2, 8:
            found = self.predict("allgather", server(8, sharing, 100), 2, GIB)
            self.assertEqual(found["nic_bytes"], sharing * GIB)
            self.assert_near(found["time_us"], sharing * GIB / 12.5e3)

    def test_a_gpu_uses_all_its_nearest_nics(self):
        host = nccl(nccl_switch(0, nccl_gpu(0), nic(0, 50), nic(1, 50)) + nic(2, 400))
        found = self.predict("broadcast", host, 2, GIB)
        self.assertEqual(found["nic_bytes"], GIB // 2)
        self.assert_near(found["time_us"], GIB / 12.5e3)

    def test_a_slow_pcie_link_limits_a_fast_nic(self):
        found = self.predict("broadcast", server(1), 2, GIB, "--pcie-gb-per-s", "10")
        self.assert_near(found["time_us"], GIB / 10e3)
        self.assert_near(found["of_link_bound"], 1)

    def test_an_assumed_nic_fits_its_slot(self):
        slot = 'class="0x020700" link_speed="8.0 GT/s PCIe" link_width="16"'
        host = nccl(nccl_gpu(0) + f'<pci busid="{bus(100)}" {slot}/>')
        figures = self.ask("barrier", host, 2, 0)["prediction"]["assumptions"]
        self.assertEqual(figures["nic-gbit-per-s"], {"value": 100, "source": "assumed"})

    def test_the_policy_decides_which_links_are_crossed(self):
        """Staged chunks cross the slow link between the PCIe switch and the CPU."""
        pair = nccl_switch(0, nccl_gpu(0, nccl_link(1, 2)), nccl_gpu(1, nccl_link(0, 2)))
        slow = 'class="0x060400" link_speed="8.0 GT/s PCIe" link_width="4"'
        host = nccl(pair).replace('class="0x060400"', slow)
        self.assert_near(self.predict("broadcast", host, 1, GIB)["time_us"], GIB / 50e3)
        staged = self.predict("broadcast", host, 1, GIB, NCCL_P2P_DISABLE="1")
        self.assert_near(staged["time_us"], GIB / 3.94e3)

    def test_hosts_without_rdma_use_one_interface(self):
        host = nccl(nccl_gpu(0) + nccl_gpu(1) + nic(0, 10, "eth") + nic(1, 10, "eth"))
        report = self.ask("allgather", host, 2, GIB)
        self.assertEqual(report["prediction"]["network"], "tcp")
        self.assert_near(report["results"][0]["predicted"]["time_us"], 2 * GIB / 1.25e3)

    def test_each_figure_names_its_source(self):
        report = self.ask("barrier", server(gbit=200), 2, 0, "--network-us", "7")["prediction"]
        figures = report["assumptions"]
        self.assertEqual(figures["nic-gbit-per-s"], {"value": 200, "source": "file"})
        self.assertEqual(figures["switch-gb-per-s"], {"value": 450, "source": "assumed"})
        self.assertEqual(figures["network-us"], {"value": 7, "source": "option"})
        self.assertNotIn("link-gb-per-s", figures)
        self.assertFalse(report["assumes_switch"] or report["assumes_nics"])

    def test_the_table_says_what_it_is_and_what_it_assumes(self):
        gpus = (f'<pci busid="{bus(number)}" class="0x030200"/>' for number in (0, 1))
        silent = self.write(nccl("".join(gpus)))
        command = ("byway-perf", "allreduce", "--predict", silent, "--hosts", "2")
        text = self.expect(0, *command, "--switch-gb-per-s", "300").stdout
        self.assertIn("allreduce: a prediction; nothing was run\n2 hosts of 2 GPUs", text)
        self.assertRegex(text, r"--nic-gbit-per-s +400 +assumed")
        self.assertIn("so a switch is assumed", text)
        self.assertIn("each GPU is assumed to have one", text)
        self.assertRegex(text, r"\n +16777216 +[\d.]+ +[\d.]+ +\d+ +\d+ +0\.\d+  \w")
        self.assertNotIn("switch", self.expect(0, *command).stdout)

    def test_every_collective_at_odd_sizes_in_either_memory(self):
        for gpus, hosts, memory in (1, 1, "gpu"), (3, 3, "gpu"), (3, 3, "host"), (4, 1, "host"):
            command = ("--predict", self.write(server(gpus)), "--hosts", str(hosts))
            for operation in COLLECTIVES.split():
                with self.subTest(operation, gpus=gpus, hosts=hosts, memory=memory):
                    sizes = ("--sizes", "0,1,1000003", "--memory", memory)
                    for result in self.report("byway-perf", operation, *command, *sizes)["results"]:
                        self.assertEqual(result["op"], operation)
                        self.assertLessEqual(result["predicted"]["of_link_bound"], 1)

    def test_bad_input_is_refused(self):
        good = f"allreduce --predict {self.write(server())}"
        crowded = self.write(nccl("".join(nccl_gpu(number) for number in range(129))))
        self.expect_refusals(
            "byway-perf",
            [
                (good.replace("allreduce", "pingpong"), "takes a collective, and pingpong is none"),
                (f"{good} --hosts 0", "--hosts takes a whole number from 1"),
                (f"{good} --hosts 2049", "at most 16384 GPUs, which is 2048 hosts of 8, not 2049"),
                (f"{good} --hosts 2147483647", "at most 16384 GPUs"),
                (f"{good} --threads 2", "--predict runs nothing"),
                (f"{good} --nic-gbit-per-s 0", "--nic-gbit-per-s takes a number from"),
                (f"{good} --network-us nan", "--network-us takes a number from 0"),
                ("allreduce --hosts 2", "--hosts needs --predict"),
                ("allreduce --threads 2 --local-us 2", "--local-us needs --predict"),
                ("allreduce --predict=", "--predict needs a file"),
                ("allreduce --predict /absent/host.xml", "/absent/host.xml"),
                (f"allreduce --predict {self.write(json.dumps({}))}", "host.xml"),
                (f"allreduce --predict {self.write(nccl(nic(0, 1)))}", "has 0 visible"),
                (f"allreduce --predict {crowded}", "hosts of 1 to 128 GPUs"),
            ],
        )
        for paths, cause in ("tcp", "neither p2p nor staged"), ("p2p", "no path joins the hosts"):
            result = self.expect(2, "byway-perf", *good.split(), "--hosts=2", BYWAY_PATHS=paths)
            self.assertIn(cause, result.stderr)


if __name__ == "__main__":
    unittest.main()
