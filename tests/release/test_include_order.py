"""The rules of the layout in docs/architecture.md."""

import re
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ORDER = "include base config device topology policy transport collectives tools".split()
# The folders of transport/, lowest first. Those in one entry do not include one another, and "." is
# for the files that are in none.
TRANSPORT = [
    "bootstrap",
    "link",
    "conn",
    "plan",
    "group",
    "probe",
    "path",
    "proxy",
    "exec",
    "exec/cpu exec/kernel exec/stream",
    "progress",
    "enqueue",
    "monitor",
    "recovery",
    ".",
    "agent survey",
]
LEVELS = {part: level for level, parts in enumerate(TRANSPORT) for part in parts.split()}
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
    """The files of the project that the text includes, however it spells the path."""
    for name in re.findall(r'^\s*#\s*include\s*[<"](.*?)[">]', text, re.MULTILINE):
        places = (base / name for base in (file.parent, ROOT, ROOT / "include"))
        if found := next((place for place in places if place.is_file()), None):
            yield found.resolve().relative_to(ROOT), name


def part_of(path):
    """The entry of TRANSPORT for a file under transport/, or its folder if that is not listed."""
    folders = path.parts[1:-1]
    return "/".join(folders[:2]) if "/".join(folders[:2]) in LEVELS else (*folders, ".")[0]


def points_up(path, other):
    if path.parts[0] != "transport" or other.parts[0] != "transport":
        return False
    return part_of(other) != part_of(path) and LEVELS[part_of(other)] >= LEVELS[part_of(path)]


def violations(file, text):
    path = file.relative_to(ROOT)
    folder = path.parts[0]
    allowed = ["include", folder] if folder in OUTSIDE else ORDER[: ORDER.index(folder) + 1]
    found = [
        name
        for other, name in included(file, text)
        if other.parts[0] not in allowed or points_up(path, other)
    ]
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

    def test_every_folder_of_the_transport_has_its_place(self):
        parts = {part_of(file.relative_to(ROOT)) for file in sources("transport")}
        self.assertEqual(parts, set(LEVELS))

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
            ("transport/conn/new.c", '#include "transport/group/group.h"'),
            ("transport/link/rdma/new.c", '#include "../../conn/conn.h"'),
            ("transport/exec/new.c", '#include "kernel/work.h"'),
            ("transport/exec/stream/new.c", '#include "transport/exec/cpu/messages.h"'),
            ("transport/monitor/new.c", '#include "transport/destroy.h"'),
            ("collectives/new.c", '#include "transport/path/net/net.h"'),
            ("collectives/new.c", "if (vendor == BYWAY_VENDOR_AMD)"),
        ):
            self.assertTrue(violations(ROOT / file, line), line)


if __name__ == "__main__":
    unittest.main()
