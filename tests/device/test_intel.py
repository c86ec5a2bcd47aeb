"""Whole jobs, and topo-show, on each kind of simulated Intel GPU and driver."""

import json
import unittest

from harness import ToolTest, ranks, run, warnings

PERF = ("byway-perf", "sendrecv", "--memory", "gpu", "--sizes", "1K,3M", "--iters", "2", "--json")
COMPOSITE = {"ZE_FLAT_DEVICE_HIERARCHY": "COMPOSITE"}


def simulated(traits, *command):
    machine = ("--gpus", "intel:4", "--intel", traits, "--link", "xelink")
    return ("simulate", *machine, "--", *command)


class Intel(ToolTest):
    def job(self, traits, count, *options, **variables):
        result = self.expect(0, *simulated(traits, *ranks(count, *PERF, *options)), **variables)
        return [pair["path"] for pair in self.pairs(result).values()], warnings(result)

    def show(self, *options, **variables):
        command = simulated("tiles", "topo-show", "--format", "json", *options)
        return json.loads(self.expect(0, *command, HWLOC_SYNTHETIC="pu:1", **variables).stdout)

    def test_tiles_are_peers(self):
        self.assertEqual(self.job("tiles,one-engine", 3), (["p2p"] * 3, []))

    def test_whole_cards_are_peers(self):
        self.assertEqual(self.job("tiles", 2, "--registered", **COMPOSITE), (["p2p"], []))

    def test_engines_that_wait_for_flags(self):
        self.assertEqual(self.job("wait64,one-engine", 2), (["p2p"], []))

    def test_a_driver_that_pins_for_its_first_card(self):
        self.assertEqual(self.job("tiles,first-card", 3), (["p2p"] * 3, []))

    def test_an_old_driver(self):
        self.assertEqual(self.job("old,one-engine", 2, "--registered"), (["p2p"], []))

    def test_an_old_driver_stages_between_whole_cards(self):
        paths, (warning,) = self.job("old,tiles", 2, **COMPOSITE)
        self.assertEqual(paths, ["staged"])
        self.assertIn("ZE_FLAT_DEVICE_HIERARCHY=FLAT", warning)

    def test_a_gpu_without_doubles_works_and_says_what_would_help(self):
        paths, said = self.job("no-fp64", 2)
        self.assertEqual(paths, ["staged"])
        self.assertTrue(any("NEO_FP64_EMULATION=1" in warning for warning in said), said)

    def test_the_time_limit_of_i915_is_warned_of(self):
        devices = self.new_folder()
        script = 'mount --bind "$0" /sys/bus/pci/devices && exec "$@"'
        private = ("unshare", "--map-root-user", "--mount", "sh", "-c", script, devices)
        if run(*private, "true").returncode != 0:
            self.skipTest("it needs user namespaces, and PCI in sysfs")
        bus_id = self.show()["gpus"][0]["bus_id"]
        limit = devices / bus_id / "driver/module/parameters/request_timeout_ms"
        limit.parent.mkdir(parents=True)
        without_rights = ("setpriv", "--bounding-set=-dac_override,-dac_read_search")
        job = (*private, *without_rights, *simulated("one-engine", *ranks(2, *PERF)))
        for value, mode, count in (("0", 0o400, 0), ("20000", 0o400, 1), ("20000", 0, 1)):
            limit.unlink(missing_ok=True)
            limit.write_text(value + "\n")
            limit.chmod(mode)
            said = warnings(self.expect(0, *job, BYWAY_PROBE="never"))
            self.assertEqual(sum(f"{bus_id} uses the i915" in line for line in said), count, said)

    def test_flat_tiles_are_shown_and_probed(self):
        report = self.show("--probe", ZE_AFFINITY_MASK="3,1,0")
        shown = [(gpu["ordinal"], gpu["partition"]) for gpu in report["gpus"]]
        self.assertEqual(shown, [(0, 0), (1, 1), (2, 1)])
        links = [pair["link"] for pair in report["pairs"]]
        self.assertEqual(links, ["on-package", "xelink", "xelink"])
        self.assertEqual({pair["reasons"][0]["verdict"] for pair in report["pairs"]}, {"proved"})

    def test_the_tiles_of_a_card_share_its_ordinal(self):
        shown = [(gpu["ordinal"], gpu["partition"]) for gpu in self.show(**COMPOSITE)["gpus"]]
        self.assertEqual(shown, [(0, 0), (0, 1), (1, 0), (1, 1)])

    def test_an_unknown_trait(self):
        self.assertIn("no trait called 'fast'", self.expect(2, *simulated("fast", "true")).stderr)


if __name__ == "__main__":
    unittest.main()
