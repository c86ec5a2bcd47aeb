"""The driver's query says yes, but peer access cannot be had."""

import unittest

from harness import VENDOR
from p2p import P2pTest


class RefusedAccess(P2pTest):
    def test_enabling_access_fails(self):
        self.assert_bypassed("no-enable:0-1", "could not map")

    def test_opening_a_handle_fails(self):
        self.assert_bypassed("no-ipc:0-1", "could not map")

    @unittest.skipUnless(VENDOR == "nvidia", "only CUDA limits the peers of a GPU")
    def test_the_ninth_peer_is_one_too_many(self):
        pairs, said = self.job(10, BYWAY_PROBE="never")
        staged = [key for key, pair in pairs.items() if pair["path"] == "staged"]
        for rank in range(10):
            mapped = [key for key in pairs if rank in key and key not in staged]
            self.assertIn(len(mapped), range(1, 9))
        self.assertEqual(len(said), len(staged))
        self.assertTrue(all("could not map" in warning for warning in said), said)

    @unittest.skipUnless(VENDOR == "nvidia", "only CUDA limits the peers of a GPU")
    def test_peers_that_another_job_holds_are_not_held_against_the_link(self):
        cache = ("--cache", self.new_folder())
        pairs, (warning,) = self.job(2, *cache, "--fault", "all-peers:1-1")
        self.assert_only_staged(pairs, (0, 1))
        self.assertIn("at most 8 peers", warning)
        self.assert_only_staged(self.job(2, *cache)[0])

    def test_access_that_was_never_advertised_is_no_fallback(self):
        pairs, said = self.job(3, "--fault", "no-peer:0-1")
        self.assert_only_staged(pairs, (0, 1))
        self.assertEqual(said, [])

    def test_a_helper_that_gets_no_context_warns_and_caches_nothing(self):
        cache = ("--cache", self.new_folder())
        pairs, (warning,) = self.job(2, *cache, "--fault", "exclusive:1-1")
        self.assert_only_staged(pairs, (0, 1))
        self.assertIn("BYWAY_PROBE=never" if VENDOR == "nvidia" else "could not start", warning)
        self.assert_only_staged(self.job(2, *cache)[0])


@unittest.skipUnless(VENDOR == "nvidia", "only CUDA has compute modes and MPS")
class NoRoomForTheHelper(P2pTest):
    def test_nvlink_is_kept_and_no_helper_tries_it(self):
        for fault in ("exclusive:1-1", "mps:0-0"):
            command = self.command(2, "--link", "nvswitch", "--fault", fault)
            result = self.expect(0, *command, BYWAY_LOG="debug")
            self.assert_only_staged(self.pairs(result))
            self.assertNotIn("is trying p2p", result.stderr)

    def test_nvlink_that_loses_writes_is_still_bypassed(self):
        faults = ("--fault", "exclusive:0-0", "--fault", "drop:0-1")
        pairs, (warning,) = self.job(2, "--link", "nvswitch", *faults)
        self.assert_only_staged(pairs, (0, 1))
        self.assertIn("did not receive", warning)

    def test_under_mps_nothing_is_sent_over_pcie_that_could_hang(self):
        faults = ("--fault", "mps:1-1", "--fault", "hang:0-1")
        pairs, (warning,) = self.job(2, *faults)
        self.assert_only_staged(pairs, (0, 1))
        self.assertIn("under MPS", warning)
        survey = ("simulate", "--gpus", "nvidia:2", *faults, "--", "topo-show", "--probe")
        result = self.expect(1, *survey)
        self.assertIn("under MPS", " ".join(result.stdout.split()))
        self.assertNotIn("hung", result.stdout)

    def test_both_ways_that_the_warning_names_give_pcie_back(self):
        cache = ("--cache", self.new_folder())
        self.expect(0, "simulate", "--gpus", "nvidia:2", *cache, "--", "topo-show", "--probe")
        for options, probe in ((cache, "cached"), ((), "never")):
            pairs, said = self.job(2, *options, "--fault", "mps:1-1", BYWAY_PROBE=probe)
            self.assert_only_staged(pairs)
            self.assertEqual(said, [])


if __name__ == "__main__":
    unittest.main()
