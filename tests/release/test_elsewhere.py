"""Whole builds of the latest commit, made as a user outside the checkout makes them."""

import shutil
import subprocess
import sys
import unittest
from pathlib import Path

from outside import ON_GPUS, ROOT, OutsideTest, this_build

SKIPPED = 77
PROJECT = """project('user', 'c')
executable('ring', 'ring.c', dependencies: dependency('byway'))
"""
WRAP = """[wrap-git]
url = {url}
revision = HEAD

[provide]
dependency_names = byway
"""


def run(*command):
    subprocess.run(command, check=True, timeout=1500)


class Subproject(OutsideTest):
    def test_a_wrap_file_with_a_git_url_is_enough(self):
        (self.folder / "subprojects").mkdir()
        (self.folder / "subprojects/byway.wrap").write_text(WRAP.format(url=ROOT.as_uri()))
        (self.folder / "meson.build").write_text(PROJECT)
        (self.folder / "ring.c").write_text(ON_GPUS)
        build = self.folder / "build"
        options = ("--force-fallback-for=byway", "-Dbyway:amd_targets=gfx90a")
        run("meson", "setup", *options, build, self.folder)
        run("ninja", "-C", build)
        self.assertFalse((build / "subprojects/byway/tests").exists())
        self.run_ring(build / "subprojects/byway/tools/byway-run", build / "ring")


class Archive(OutsideTest):
    def test_it_builds_installs_and_runs_without_the_checkout(self):
        clone, build = self.folder / "clone", self.folder / "build"
        options = ("-Dtests=false", "-Damd_targets=gfx90a")
        run("git", "clone", "--quiet", ROOT, clone)
        run("meson", "setup", *options, clone / "build", clone)
        run("meson", "dist", "-C", clone / "build", "--no-tests", "--formats=gztar")
        run("tar", "-xf", *clone.glob("build/meson-dist/*.tar.gz"), "-C", self.folder)
        shutil.rmtree(clone)
        (source,) = self.folder.glob("byway-*")
        run("meson", "setup", *options, "--prefix=/opt/byway", "--libdir=lib64", build, source)
        run("ninja", "-C", build)
        prefix = self.install_and_move(build)
        shutil.rmtree(source)
        shutil.rmtree(build)
        self.use_installation(prefix)


class Pip(OutsideTest):
    def test_a_git_url_gives_a_prefix_in_the_environment(self):
        shallow = self.expect(0, "git", "-C", ROOT, "rev-parse", "--is-shallow-repository")
        if shallow.stdout.strip() == "true":
            self.skipTest("pip's partial clone of a shallow repository makes git fork without end")
        run(sys.executable, "-m", "venv", self.folder / "venv")
        python = self.folder / "venv/bin/python"
        options = "--config-settings=setup-args=-Damd_targets=gfx90a"
        run(python, "-m", "pip", "install", options, f"git+{ROOT.as_uri()}")
        self.expect(0, self.folder / "venv/bin/topo-show", "--version")
        self.use_installation(Path(self.expect(0, python, "-m", "byway").stdout.strip()))


if __name__ == "__main__":
    if not (ROOT / ".git").exists() or "-fsanitize" in " ".join(this_build()[1]):
        print("skipped: it needs a git checkout, and a simulator without sanitizers")
        sys.exit(SKIPPED)
    unittest.main()
