"""The manual's C compiles, and its links lead somewhere."""

import os
import re
import shlex
import tempfile
import unittest
from pathlib import Path

from harness import ToolTest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# What the fragments take for granted.
PRELUDE = """
#include <stdlib.h>
#include <byway/byway.h>
#define LIMIT 1
byway_group *group;
void *stream, *list, *context, *in, *out, *gradients;
size_t bytes, count;
int next, previous;
byway_request request;
byway_status train_step(byway_group *);
void *graph;
enum { cudaErrorNotReady };
int cudaGraphLaunch(void *, void *), cudaStreamQuery(void *);
"""


def program(fragment):
    if "int main(" in fragment:
        return fragment
    functions = re.findall(r"^static .*?^}\n", fragment, re.MULTILINE | re.DOTALL)
    for function in functions:
        fragment = fragment.replace(function, "")
    return f"{PRELUDE}{''.join(functions)}bool fragment(void) {{\n{fragment}return true;\n}}\n"


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


class Manual(ToolTest):
    def test_every_fragment_compiles(self):
        fragments = [
            (page.name, fragment)
            for page in PAGES
            for fragment in re.findall(r"```c\n(.*?)```", page.read_text(), re.DOTALL)
        ]
        self.assertGreater(len(fragments), 3)
        compiler = [*shlex.split(os.environ["EXAMPLE_CC"]), "-Wall", "-Werror", "-fsyntax-only"]
        for name, fragment in fragments:
            with self.subTest(name), tempfile.NamedTemporaryFile("w", suffix=".c") as source:
                source.write(program(fragment))
                source.flush()
                self.expect(0, *compiler, "-Wno-unused", f"-I{ROOT}/include", source.name)

    def test_every_link_has_its_target(self):
        for page in PAGES:
            for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
                with self.subTest(page=page.name, link=f"{path}#{anchor}"):
                    target = page.parent / path if path else page
                    self.assertTrue(target.exists())
                    if anchor:
                        self.assertIn(anchor, anchors(target))

    def test_the_readme_lists_every_page(self):
        for page in PAGES[1:]:
            self.assertIn(f"(docs/{page.name})", PAGES[0].read_text())


if __name__ == "__main__":
    unittest.main()
