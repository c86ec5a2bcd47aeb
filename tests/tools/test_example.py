"""The examples, as built here."""

import unittest
from pathlib import Path

from harness import ToolTest, ranks

SOURCE = Path(__file__).resolve().parents[2] / "examples" / "ring.c"


class Example(ToolTest):
    def check(self, output, count):
        wanted = [
            f'rank {rank} got "hello from rank {(rank - 1) % count}" over staged'
            for rank in range(count)
        ]
        self.assertEqual(sorted(output.splitlines()), wanted)

    def test_every_rank_is_greeted(self):
        for count in (1, 4):
            self.check(self.expect(0, *ranks(count, "ring")).stdout, count)

    def test_a_job_loses_a_rank_recovers_and_grows_back(self):
        for path in ("staged", "tcp"):
            lines = self.expect(0, "elastic", BYWAY_PATHS=path).stdout.splitlines()
            self.assertIn("rank 1 was rank 2", lines)
            self.assertEqual(
                lines[-4:],
                ["step 2: 3 ranks", "step 3: 3 ranks", "step 4: 4 ranks", "step 5: 4 ranks"],
            )

    def test_a_backend_averages_and_stops_at_a_nan(self):
        *steps, last = self.expect(0, *ranks(4, "step")).stdout.splitlines()
        wanted = ["step 1: mean 1.5, 4000 bytes so far", "step 2: mean 3, 8000 bytes so far"]
        # A quick rank's failure can overtake the end of the step before.
        self.assertIn(steps, (wanted, wanted[:1]))
        self.assertIn("stopped: rank 3 has a NaN at index 42", last)

    def test_decode_gets_its_blocks_and_prefill_learns_of_it(self):
        wanted = [
            'decode: block 2 has "part 0 of the prompt"',
            'decode: block 30 has "part 1 of the prompt"',
            'decode: block 11 has "part 2 of the prompt"',
            "prefill: decode has read request 1, so its blocks are free",
        ]
        for path in ("staged", "tcp"):
            result = self.expect(0, "kv_cache", BYWAY_PATHS=path)
            self.assertCountEqual(result.stdout.splitlines(), wanted)
            self.assertEqual(result.stderr, "")

    def test_the_readme_shows_it_whole(self):
        self.assertIn(SOURCE.read_text(), (SOURCE.parents[1] / "README.md").read_text())

    def test_without_a_launcher_it_says_what_is_missing(self):
        self.assertRegex(self.expect(1, "ring").stderr, "^ring: .*BYWAY_")


if __name__ == "__main__":
    unittest.main()
