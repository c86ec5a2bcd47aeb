"""The commands that pip puts on the PATH. Each becomes the tool of its name, in the prefix."""

import functools
import os
import signal
import sys

from byway import PREFIX


def original_environment() -> "dict[bytes, bytes]":
    """Python may have set LC_CTYPE, which the job must not inherit."""
    try:
        with open("/proc/self/environ", "rb") as file:
            entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    except OSError:
        return dict(os.environb)
    return {name: value for name, equals, value in entries if name and equals}


def become(name: str) -> None:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec keeps that
        signal.signal(number, signal.SIG_DFL)
    tool = str(PREFIX / "bin" / name)
    try:
        os.execve(tool, [tool, *sys.argv[1:]], original_environment())
    except OSError as error:
        sys.exit(f"{name}: cannot run {tool}: {error.strerror}")


byway_perf = functools.partial(become, "byway-perf")
byway_run = functools.partial(become, "byway-run")
byway_status = functools.partial(become, "byway-status")
topo_show = functools.partial(become, "topo-show")
