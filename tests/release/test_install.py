"""`meson install`, after the prefix has been moved."""

import re
import shutil
import unittest

from outside import ROOT, OutsideTest, this_build

TOOLS = ("byway-perf", "byway-run", "byway-status", "topo-show")


class Installation(OutsideTest):
    def test_everything_works_from_another_place(self):
        build, compiler = this_build()
        self.prefix = self.install_and_move(build)
        self.use_installation(self.prefix, compiler)
        for check in (self.check_libraries, self.check_bash, self.check_zsh, self.check_manual):
            with self.subTest(check.__name__):
                check()

    def test_a_build_names_every_package_that_it_lacks(self):
        nothing = {"PKG_CONFIG_LIBDIR": str(self.folder), "PKG_CONFIG_PATH": "", "CMAKE": "false"}
        said = self.expect(1, "meson", "setup", self.folder / "build", ROOT, **nothing).stdout
        self.assertRegex(said, "apt-get install libexpat1-dev libhwloc-dev .* libyaml-dev")
        self.assertRegex(said, "conda install .* libhwloc .* yaml")

    def options_of(self, tool):
        usage = self.expect(0, self.prefix / "bin" / tool, "--help").stdout
        return set(re.findall(r"^ +(?:-\w, )?(--[\w-]+)", usage, re.MULTILINE))

    def check_libraries(self):
        (library,) = self.prefix.rglob("libbyway.so")
        (nccl,) = self.prefix.rglob("byway/libnccl.so.2")
        self.assertIn("soname: [libbyway.so.0]", self.expect(0, "readelf", "-d", library).stdout)
        exported = self.expect(0, "nm", "-D", "--defined-only", library).stdout
        for name in re.findall(r" [^A] (\S+)", exported):
            self.assertRegex(name, r"^byway_\w+@@BYWAY_")
        needed = self.expect(0, "ldd", nccl, LD_LIBRARY_PATH="").stdout
        self.assertIn(f"libbyway.so.0 => {self.prefix}", needed)
        launcher = self.prefix / "bin/byway-run"
        preloaded = self.expect(
            0,
            launcher,
            "--nccl",
            "printenv",
            "VLLM_NCCL_SO_PATH",
            ASAN_OPTIONS="verify_asan_link_order=0:detect_leaks=0",
        )
        self.assertEqual(preloaded.stdout.strip(), str(nccl.resolve()))

    def complete(self, *words):
        script = """source "$1"; shift; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
            read -r _ _ function _ < <(complete -p "$1")
            "$function" "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}" """
        file = self.prefix / "share/bash-completion/completions" / words[0]
        return set(self.expect(0, "bash", "-c", script, "bash", file, *words).stdout.split())

    def check_bash(self):
        for tool in TOOLS:
            self.assertEqual(self.complete(tool, "--"), self.options_of(tool))
        self.assertEqual(
            self.complete("topo-show", "--format", ""), {"table", "json", "dot", "svg"}
        )
        self.assertEqual(self.complete("byway-perf", "--memory", "g"), {"gpu"})
        self.assertEqual(self.complete("byway-perf", "s"), {"stream", "sendrecv", "scatter"})
        self.assertEqual(self.complete("byway-perf", "p"), {"pingpong", "put"})
        self.assertIn("printenv", self.complete("byway-run", "-n", "2", "printe"))
        self.assertEqual(self.complete("byway-run", "-n", "2", "ring", "--"), set())

    def check_zsh(self):
        if not shutil.which("zsh"):
            self.skipTest("zsh is not installed")
        for tool in TOOLS:
            script = '_arguments() { print -rl -- "$@" }; source $1'
            file = self.prefix / f"share/zsh/site-functions/_{tool}"
            specs = self.expect(0, "zsh", "-fc", script, "zsh", file).stdout
            self.assertEqual(
                set(re.findall(r"^(--[\w-]+)\[", specs, re.MULTILINE)), self.options_of(tool)
            )

    def page(self, name):
        file = self.prefix / f"share/man/man{name[-1]}/{name}"
        result = self.expect(0, "mandoc", "-Werror", "-Tascii", "-Owidth=400", file)
        return re.sub(".\b", "", result.stdout)

    def check_manual(self):
        if not (shutil.which("lowdown") and shutil.which("mandoc")):
            self.skipTest("lowdown or mandoc is not installed")
        wanted = {f"{tool}.1": self.options_of(tool) for tool in TOOLS} | {
            "byway.7": ["byway_group_create()", "byway_all_reduce"],
            "byway-policy.5": ["on_fallback", "same_host"],
            "byway-settings.7": re.findall(
                r'\{"(BYWAY_\w+)"', (ROOT / "config/settings.c").read_text()
            ),
        }
        for name, words in wanted.items():
            text = self.page(name)
            self.assertTrue(words, name)
            self.assertEqual([word for word in words if word not in text], [], name)


if __name__ == "__main__":
    unittest.main()
