"""The rules of the layout in docs/architecture.md."""

import re
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ORDER = "include base config device topology policy transport collectives tools".split()
OUTSIDE = ["integrations", "examples"]  # on the public API alone
NOT_FOR_COLLECTIVES = re.compile(
    r"(?<![a-z])(nvidia|cuda|amd|hip|rocm|intel|level_zero|ze_|p2p|ipc|staged|rdma|tcp)(?![a-z])"
    r"|transport/(link|path/mapped|path/net)/|BYWAY_PATH_",
    re.IGNORECASE,
)


def sources(folder):
    files = (ROOT / folder).rglob("*")
    kinds = (".c", ".h", ".cl", ".cpp", ".hpp")
    return [f for f in files if f.suffix in kinds and "build" not in f.relative_to(ROOT).parts]


def included(file, text):
    """The folders of the project from which the text includes, however it spells the path."""
    for name in re.findall(r'^\s*#\s*include\s*[<"](.*?)[">]', text, re.MULTILINE):
        places = (base / name for base in (file.parent, ROOT, ROOT / "include"))
        if found := next((place for place in places if place.is_file()), None):
            yield found.resolve().relative_to(ROOT).parts[0], name


def violations(file, text):
    folder = file.relative_to(ROOT).parts[0]
    allowed = ["include", folder] if folder in OUTSIDE else ORDER[: ORDER.index(folder) + 1]
    found = [name for other, name in included(file, text) if other not in allowed]
    if folder == "collectives":
        found += [word[0] for word in NOT_FOR_COLLECTIVES.finditer(text)]
    return found


class Layout(unittest.TestCase):
    def test_every_file_keeps_the_rules(self):
        for folder in ORDER + OUTSIDE:
            self.assertTrue(sources(folder), folder)
            for file in sources(folder):
                with self.subTest(str(file.relative_to(ROOT))):
                    self.assertEqual(violations(file, file.read_text()), [])

    def test_the_docs_give_this_order(self):
        page = (ROOT / "docs/architecture.md").read_text()
        listed = re.findall(r"^\| `(\w+)/\S*` \|", page, re.MULTILINE)
        self.assertEqual([folder for folder in listed if folder in ORDER], ORDER)

    def test_a_violation_is_found(self):
        for file, line in (
            ("base/new.c", '#include "config/config.h"'),
            ("policy/new.c", '#include "../transport/group/group.h"'),
            ("include/byway/new.h", "#include <base/util.h>"),
            ("integrations/nccl/new.c", '#include "base/util.h"'),
            ("collectives/new.c", '#include "transport/path/net/net.h"'),
            ("collectives/new.c", "if (vendor == BYWAY_VENDOR_AMD)"),
        ):
            self.assertTrue(violations(ROOT / file, line), line)


if __name__ == "__main__":
    unittest.main()
