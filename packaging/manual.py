#!/usr/bin/env python3
"""Writes a man page from pages of docs/ and a tool's --help, so that it has no text of its own.

Usage: manual.py LOWDOWN VERSION OUTPUT PURPOSE [--tool PROGRAM] PAGE[#HEADING]...
"""

import argparse
import re
import subprocess
from pathlib import Path

SEE = " (see "
SECTIONS = {
    "byway": 7,
    "byway-perf": 1,
    "byway-policy": 5,
    "byway-run": 1,
    "byway-settings": 7,
    "byway-status": 1,
    "topo-show": 1,
}
PAGES = {"api": "byway", "collectives": "byway", "topo-show": "topo-show"} | {
    page: f"byway-{page}" for page in ("policy", "settings", "status")
}


def unlink(link: re.Match[str]) -> str:
    """Links lead into the sources, which a reader of man pages may not have."""
    page = PAGES.get(Path(link[2].partition("#")[0]).stem)
    return f"{link[1]}{SEE}**{page}**({SECTIONS[page]}))" if page else link[1]


def as_list(table: re.Match[str]) -> str:
    """The docs' tables are too wide for a terminal, so each row becomes a tagged paragraph."""
    titles, _, *rows = (
        [cell.strip().replace("\\|", "|") for cell in re.split(r"(?<!\\)\|", line)[1:-1]]
        for line in table[0].splitlines()
    )
    text = f"*{' / '.join(filter(None, titles))}*\n\n" if len(titles) == 2 else ""
    for tag, *cells in rows:
        facts = [
            f"*{title.partition(SEE)[0]}:* {cell}" if len(cells) > 1 and title else cell
            for title, cell in zip(titles[1:], cells, strict=True)
            if cell
        ]
        text += f"{tag or '-'}\n: {'; '.join(facts) or '-'}\n\n"
    return text


def excerpt(source: str, title: str | None) -> str:
    """A page, or one part of it, with its headings as the man page's sections."""
    path, _, heading = source.partition("#")
    text = Path(path).read_text()
    if heading:
        (text,) = re.findall(rf"^## {heading}\n.*?(?=^## |\Z)", text, re.DOTALL | re.MULTILINE)
    first, _, text = text.partition("\n")
    text = re.sub(r"^!\[.*\n", "", text, flags=re.MULTILINE)
    text = re.sub(r"\[([^]]+)\]\(([^)\s]+)\)", unlink, text)
    text = re.sub(r"^\|.*\n\|-.*\n(?:\|.*\n)+", as_list, text, flags=re.MULTILINE)
    text = re.sub(r"^##+ (.*)", lambda line: f"# {line[1].upper()}", text, flags=re.MULTILINE)
    return f"# {title or first.lstrip('# ').upper()}\n{text}\n"


def main() -> None:
    parser = argparse.ArgumentParser()
    for argument in ("lowdown", "version", "output", "purpose"):
        parser.add_argument(argument)
    parser.add_argument("--tool")
    parser.add_argument("pages", nargs="+")
    given = parser.parse_intermixed_args()
    name = Path(given.output).stem
    text = f"# NAME\n\n{name} - {given.purpose}\n\n"
    if given.tool:
        usage = subprocess.check_output([Path(given.tool).resolve(), "--help"], text=True)
        text += f"# SYNOPSIS\n\n```\n{usage}```\n\n"
    for number, page in enumerate(given.pages):
        text += excerpt(page, None if number else "DESCRIPTION")
    others = (f"**{page}**({section})" for page, section in SECTIONS.items() if page != name)
    text += f"# SEE ALSO\n\n{', '.join(others)}\n"
    facts = {"title": name.upper(), "section": SECTIONS[name], "source": f"Byway {given.version}"}
    command = [given.lowdown, "-s", "-Tman", "--out-no-smarty", "--parse-no-super"]
    command += [f"-M{key}={value}" for key, value in facts.items()]
    page = subprocess.check_output(command, input=text, encoding="utf-8")
    # A terminal has no font C, and a variable's name must not be hyphenated.
    page = page.replace("\\fC", "\\fB").replace("\n.SH", "\n.nh\n.ad l\n.SH", 1)
    Path(given.output).write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
