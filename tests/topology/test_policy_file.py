"""Policy files and variables, as people write them and as they get them wrong."""

import json
import re
import unittest
from pathlib import Path

import machines
from machines import TopoTest, findings, pair, reason

DOCS = Path(__file__).resolve().parents[2] / "docs"

BLOCK = """\
# slot 3
version: 1
rules:
  - name: the riser is flaky   # for now
    match:
      gpus:
        - "0000:11:00.0"
    deny:
      - p2p
"""


class PolicyTest(TopoTest):
    def policy(self, contents):
        return self.file(contents, "policy.yaml")

    def denied(self, contents, box=None, **variables):
        """The pairs that may not use p2p."""
        path = self.file(box or machines.nvidia_box(3))
        report = self.show(path, "--policy", self.policy(contents), **variables)
        return [(p["a"], p["b"]) for p in report["pairs"] if "p2p" not in p["paths"]]

    def settings(self, *arguments, **variables):
        command = ("topo-show", "--settings", "--format", "json", *arguments)
        report = json.loads(self.expect(0, *command, **variables).stdout)
        return {setting["variable"]: setting for setting in report["settings"]}


class Rules(PolicyTest):
    def test_one_rule_in_many_spellings(self):
        for text in (
            BLOCK,
            "\ufeff" + BLOCK.replace("\n", "\r\n"),
            BLOCK.encode("utf-16"),
            BLOCK.replace(" ", "\u00a0"),
            f"---\n{BLOCK}...\n",
            "rules: [{match: {gpus: [0000:11:00.0]}, deny: [P2P]}]",
            "rules: {match: {gpus: 00000000:11:00.0}, deny: p2p}",
            "rules: {match: {gpus: '11:00.0'}, paths: Staged}",
            "rules: {match: {gpus: gpu-AB01}, deny: p2p}",
            "rules: {match: {gpus: ab01, host: NODE1?, vendor: [AMD, Nvidia]}, deny: p2p}",
            "rules: [&a {match: {gpus: ab01, host: other}, deny: p2p},\n"
            "        {<<: *a, match: {gpus: ab01}}]",
            '{"rules": [{"match": {"gpus": ["0000:11:00.0"]}, "deny": ["p2p"]}]}',
        ):
            with self.subTest(text):
                self.assertEqual(self.denied(text), [(0, 1), (1, 2)])

    def test_each_key_of_a_match(self):
        every = [(0, 1), (0, 2), (1, 2)]
        for match, expected in [
            ("{}", every),
            ("{between: [12:00.0, GPU-ab00]}", [(0, 2)]),
            ("{model: '*a100'}", every),
            ("{model: '*H100*'}", []),
            ("{pcie: node, same_host: yes}", every),
            ("{pcie: node, same_host: false}", []),
            ("{link: [pcie, nvlink]}", []),  # the links are not known
            ("{ranks: [0, 2-7]}", []),  # there is no job
        ]:
            self.assertEqual(self.denied(f"rules: {{match: {match}, deny: p2p}}"), expected, match)

    def test_hosts_as_slurm_lists_them(self):
        for pattern, hosts, others in [
            ("node[01-17]", "node01 NODE09 node17.example.org", "node1 node7 node18 node017"),
            ("node[8-12,20]", "node8 node12 node20", "node1 node2 node08 node120"),
            ("r[1-2]*-n[001-100]", "r1-n001 r2b-n100", "r3-n001 r1-n1 r1-n101"),
            ("node[1-4]*", "node2 node27", "node5"),
            ("node[12][a-c]", "node1a node2c", "node12a"),
        ]:
            rule = f"rules: {{match: {{host: '{pattern}'}}, deny: p2p}}"
            for host in f"{hosts} {others}".split():
                denied = self.denied(rule, machines.nvidia_box(2, host=host))
                self.assertEqual(bool(denied), host in hosts.split(), (pattern, host))

    def test_files_with_nothing_in_them(self):
        for text in ("", "# later\n", "---\n", "rules:\n", "rules: []\ntimeouts:\n"):
            self.assertEqual(self.denied(text), [], text)

    def test_the_reason_names_the_rule(self):
        policy = self.policy(BLOCK)
        denial = reason(self.show(self.file(machines.nvidia_box()), "--policy", policy), 0, 1)
        self.assertEqual((denial["verdict"], denial["code"]), ("denied", "denied-by-rule"))
        self.assertIn('"the riser is flaky"', denial["why"])
        self.assertIn("policy.yaml:4", denial["why"])

    def test_a_long_name_is_cut_between_characters(self):
        policy = self.policy(BLOCK.replace("the riser is flaky", "\u90ed" * 40))
        denial = reason(self.show(self.file(machines.nvidia_box()), "--policy", policy), 0, 1)
        self.assertIn('"' + "\u90ed" * 26 + '"', denial["why"])

    def test_limits_only_narrow_and_the_first_list_orders(self):
        box = self.file(machines.nvidia_box(2))
        self.file("rules: {paths: [p2p, staged]}", "home/byway/policy.yaml")
        home = {"XDG_CONFIG_HOME": str(self.folder / "home")}
        named = ("--policy", self.policy("rules: {paths: [staged, p2p, tcp]}"))
        self.assertEqual(pair(self.show(box, *named, **home), 0, 1)["paths"], ["staged", "p2p"])
        report = self.show(box, *named, BYWAY_PATHS="p2p", **home)
        self.assertEqual(pair(report, 0, 1)["paths"], ["p2p"])

    def test_rules_that_match_nothing_or_leave_nothing_are_reported(self):
        text = """rules:
          - {name: elsewhere, match: {host: node99}, deny: p2p}
          - {name: harsh, match: {between: [10:00.0, 11:00.0]}, deny: [p2p, staged, rdma, tcp]}
          - {name: idle}"""
        report = self.show(self.file(machines.nvidia_box()), "--policy", self.policy(text))
        (unmatched,), (stranded,) = findings(report, "rule-unmatched"), findings(report, "no-path")
        self.assertIn("elsewhere", unmatched["why"])
        self.assertIn("harsh", stranded["why"])
        self.assertEqual(stranded["gpus"], [0, 1])
        self.assertIn("idle", findings(report, "rule-empty")[0]["why"])

    def test_nccl_variables(self):
        box = machines.pcie_box()
        for levels, allowed in [
            (("LOC", "0"), []),
            (("NVL",), [(4, 5)]),
            (("pix", "1"), [(0, 1), (4, 5)]),
            (("PXB", "2"), [(0, 1), (0, 2), (1, 2), (4, 5)]),
        ]:
            for level in levels:
                denied = self.denied("", box, NCCL_P2P_LEVEL=level)
                every = [(a, b) for a in range(6) for b in range(a + 1, 6)]
                self.assertEqual([p for p in every if p not in denied], allowed, level)
        self.assertEqual(self.denied("", box, NCCL_P2P_LEVEL="5", NCCL_P2P_DISABLE="0"), [])
        self.assertEqual(len(self.denied("", box, NCCL_P2P_DISABLE="1")), 15)
        report = self.show(self.file(box), NCCL_SHM_DISABLE="1")
        self.assertIn("NCCL_SHM_DISABLE=1", reason(report, 0, 1, "staged")["why"])


class Mistakes(PolicyTest):
    def refusal(self, contents):
        return self.expect(2, "topo-show", "--settings", "--policy", self.policy(contents)).stderr

    def test_place_cause_and_nearest_word(self):
        for text, place, message in [
            ("version: 1\nprobes: never", "2:1", 'did you mean "probe"'),
            ("rules:\n  - deny: [p2p, stagde]", "2:17", 'did you mean "staged"'),
            ("rules:\n  - match: {lnik: pcie}", "2:13", 'did you mean "link"'),
            ("rules:\n  - match: {link: nvlnk}", "2:19", 'did you mean "nvlink"'),
            ("rules:\n- match:\n  gpus: ab01", "3:3", "belongs under a rule's `match`"),
            ("rules:\n- match:\n    deny: p2p", "3:5", "belongs in a rule"),
            ("timeouts:\npeer: 3s", "2:1", "belongs under `timeouts`"),
            ("timeouts:\n  rules: []", "2:3", "belongs at the top level"),
            ("Probe: never", "1:1", 'did you mean "probe"'),
            ("rules:\n- deny: p2p, ipc", "2:9", "write a list as"),
            ("rules: {match: {host: 'a[1,2],b'}}", "1:23", "write a list as"),
            ("rules: {match: {gpus: '0,1'}}", "1:23", "is an ordinal"),
            ("rules:\n- name: slot 3: flaky", "2:15", "quote a value that holds a colon"),
            ("rules: {match: {host: node[1-4]}}", "1:27", "quote a value that holds one"),
            ("timeouts: {stal: 3s}", "1:12", 'did you mean "stall"'),
            ("timeouts: {peer: soon}", "1:18", "is not a duration"),
            ("timeouts: {peer: 0}", "1:18", "out of range"),
            ("timeouts: 30", "1:11", "`key: value` pairs"),
            ("probe: never\nprobe: always", "2:1", "is repeated"),
            ("probe: [never]", "1:8", "single value"),
            ("probe:", "1:7", "has no value"),
            ("version: 2", "1:10", "reads 1"),
            ("rules: {match: {gpus: [0, 1]}}", "1:24", "is an ordinal"),
            ("rules: {match: {gpus: 'cuda:1'}}", "1:23", "is an ordinal"),
            ("rules: {match: {gpus: slot3}}", "1:23", "neither a bus id"),
            ("rules: {match: {gpus: []}}", "1:23", "gpus is empty"),
            ("rules: {match: {between: [11:00.0]}}", "1:26", "two GPUs"),
            ("rules: {match: {ranks: 7-2}}", "1:24", "neither a rank"),
            ("rules:\n\t- deny: p2p", "2:1", "not tabs"),
            ("rules: {match: {model: *H100}}", "1:24", "needs quotes"),
            ("probe: never\n---\nprobe: always", "3:1", "second document"),
            (b"# \n# caf\xe9 au lait", "2:7", "UTF-8"),
        ]:
            with self.subTest(text):
                error = self.refusal(text)
                self.assertIn(f"policy.yaml:{place}: ", error)
                self.assertIn(message, error)

    def test_limits(self):
        levels = [f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]" for n in range(1, 12)]
        for text, message in [
            ("#" * (2 << 20), "limit of 1 MiB"),
            ("rules: " + "[" * 100000, "limit of 32"),
            ("\n".join(["a0: &a0 x", *levels]), "aliases expanded"),
            ("rules: &a [*a]", "form a loop"),
            ("".join(f"- &a{n} x\n" for n in range(2000)), "anchors than the limit of 1000"),
            ("rules:\n" + "- deny: p2p\n" * 10001, "rules than the limit of 10000"),
        ]:
            self.assertIn(message, self.refusal(text))

    def test_bad_variables_are_named_with_their_values(self):
        for name, value in [
            ("BYWAY_PATHS", "staged,tpc"),
            ("BYWAY_PATHS", ","),
            ("BYWAY_TIMEOUT_PEER", "-5"),
            ("BYWAY_RANK", "1.5"),
            ("BYWAY_SIZE", "0"),
            ("BYWAY_ROOT", "host"),
            ("BYWAY_ROOT", "::1:80"),
            ("BYWAY_ROOT", "host:65536"),
            ("BYWAY_SECRET_FILE", "/dev/null"),
            ("BYWAY_NICS", "^mlx5_0,^mlx5_1"),
            ("BYWAY_NCCL_CONF", "maybe"),
        ]:
            error = self.expect(2, "topo-show", "--settings", **{name: value}).stderr
            self.assertIn(f"{name}={value}: ", error)

    def test_a_named_file_must_exist(self):
        error = self.expect(2, "topo-show", BYWAY_POLICY=str(self.folder / "absent")).stderr
        self.assertRegex(error, "absent: cannot read it: No such file.*BYWAY_POLICY")

    def test_a_standard_file_is_never_passed_over_in_silence(self):
        misnamed = self.file("", "byway/policy.yml")
        command, home = ("topo-show", "--settings"), {"XDG_CONFIG_HOME": str(self.folder)}
        self.assertIn(f"ignoring {misnamed}", self.expect(0, *command, **home).stderr)
        (self.folder / "byway/policy.yaml").symlink_to("gone")
        self.assertIn("policy.yaml: cannot read it", self.expect(2, *command, **home).stderr)

    def test_an_unknown_variable_warns(self):
        error = self.expect(0, "topo-show", "--settings", BYWAY_PATH="staged").stderr
        self.assertIn("BYWAY_PATH; did you mean BYWAY_PATHS?", error)


class Settings(PolicyTest):
    def test_precedence_and_origins(self):
        users = self.file("timeouts: {peer: 1, stall: 1,\n  probe: 1}", "home/byway/policy.yaml")
        named = self.policy("timeouts: {peer: 2, stall: 2}")
        home = str(self.folder / "home")
        found = self.settings("--policy", named, BYWAY_TIMEOUT_PEER="3", XDG_CONFIG_HOME=home)
        names = [f"BYWAY_TIMEOUT_{name}" for name in ("PEER", "STALL", "PROBE", "CONNECT")]
        self.assertEqual(
            [(found[name]["value"], found[name]["from"]) for name in names],
            [("3", "environment"), ("2", f"{named}:1"), ("1", f"{users}:2"), ("120s", "default")],
        )

    def test_the_secret_is_never_shown(self):
        for arguments in ((), ("--format", "json")):
            result = self.expect(0, "topo-show", "--settings", *arguments, BYWAY_SECRET="sesame")
            self.assertNotIn("sesame", result.stdout)

    def test_the_reference_page_matches_the_table(self):
        def code(text):
            return f"`{text}`" if text else ""

        page = (DOCS / "settings.md").read_text()
        settings = self.settings().values()
        rows = [
            f"| `{s['variable']}` | {code(s['key'])} | {code(s['default'])} | {s['help']} |"
            for s in settings
        ]
        self.assertEqual(re.findall(r"^\| `.*", page, re.MULTILINE), rows)

    def test_the_examples_in_the_manual_are_valid(self):
        examples = re.findall(r"```yaml\n(.*?)```", (DOCS / "policy.md").read_text(), re.DOTALL)
        self.assertTrue(examples)
        for example in examples:
            self.expect(0, "topo-show", "--settings", "--policy", self.policy(example))


if __name__ == "__main__":
    unittest.main()
