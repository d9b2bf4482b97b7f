"""How much memory this process may use, in a container or a batch job too."""

from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")
# By the controller that a line of the membership names: cgroup version 2, then version 1.
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def usable_bytes() -> int:
    """The machine's free memory, or the lowest limit of our cgroup and those above it."""
    limits = [psutil.virtual_memory().available]
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controller, name = line.split(":", 2)
        group = PurePosixPath(name.lstrip("/"))
        for folder in (group, *group.parents) if controller in _LIMIT_FILES else ():
            with suppress(OSError, ValueError):  # a group outside our view, or the word "max"
                limit = _CGROUPS / controller / folder / _LIMIT_FILES[controller]
                limits.append(int(limit.read_text()))
    return int(min(limits))
