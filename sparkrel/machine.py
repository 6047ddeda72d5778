"""What the machine, or the container, gives this process."""

import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil


def memory_bytes(root: Path = Path("/")) -> int:
    """The host's memory, or the limit of this process's control group if that is less."""
    limits, groups = [psutil.virtual_memory().total], root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controllers, group = line.split(":", 2)
        # Version 2 has one tree for all controllers, and version 1 has a tree for each.
        tree, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        for folder in (Path(group), *Path(group).parents) if not controllers or "memory" in controllers else ():
            with suppress(OSError, ValueError):
                limits.append(int((root / f"sys/fs/cgroup/{tree}{folder}" / name).read_text()))
    return min(limits)


def ensure_cache_folder() -> Path:
    """The user's cache folder. Where that can't be written, as under YARN, a temporary one takes its place."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        folder = Path(tempfile.gettempdir(), f"sparkrel-{os.getuid()}")
        folder.mkdir(0o700, exist_ok=True)
        # Numba runs what it finds there, so nobody else may have put it there.
        if (found := folder.lstat()).st_uid != os.getuid() or stat.S_IMODE(found.st_mode) != 0o700:
            folder = Path(tempfile.mkdtemp(prefix="sparkrel-"))
        os.environ["XDG_CACHE_HOME"] = str(folder)
    return folder
