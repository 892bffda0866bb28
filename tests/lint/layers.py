#!/usr/bin/python3
"""Checks that each folder includes only headers of its own row and of the rows above it.

Headers are flat in include/cowfold. NAME.h belongs to the folder that holds NAME.c, else to the
one that holds NAME_*.c, else to base, and obeys that folder's rule itself.
"""

import os
import re
import sys
from pathlib import Path

ROWS = [
    {"base"},
    {"spec"},
    {"linux", "store"},
    {"init", "gateway"},
    {"sandbox"},
    {"tools"},
    {"mcp", "cli"},
    {"main", "packaging"},
]
MAY_INCLUDE = {folder: set().union(*ROWS[:n + 1]) for n, row in enumerate(ROWS) for folder in row}
MAY_INCLUDE["rootfs-tools"] = {"base", "spec", "linux", "store", "rootfs-tools"}

PUBLIC = Path("include/cowfold")
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def files(*roots, suffixes):
    return sorted(p for root in roots for p in Path(root).rglob("*") if p.suffix in suffixes)


def folder_of(path, sources):
    if path.parent == PUBLIC:
        owners = [s for s in sources if s.stem == path.stem]
        owners += [s for s in sources if s.stem.startswith(path.stem + "_")]
        return folder_of(owners[0], sources) if owners else "base"
    if path.parts[0] == "src":
        return path.parts[1] if len(path.parts) > 2 else "main"
    return path.parts[0]


def resolve(name, includer):
    """Returns the project's file that an #include names, or None for a system header."""
    for directory in (includer.parent, Path("include"), Path("src"), Path(".")):
        if (directory / name).is_file():
            return Path(os.path.relpath(directory / name))
    return None


def violations(path, sources):
    folder = folder_of(path, sources)
    if folder not in MAY_INCLUDE:
        yield f"{path}: '{folder}' is in no row: add it to ROWS in {__file__}"
        return
    for number, line in enumerate(path.read_text().splitlines(), 1):
        match = INCLUDE.match(line)
        header = match and resolve(match[1], path)
        if header and (owner := folder_of(header, sources)) not in MAY_INCLUDE[folder]:
            yield f"{path}:{number}: {folder} may not include {match[1]}, which belongs to {owner}"


def main():
    sources = files("src", "rootfs-tools", suffixes={".c"})
    checked = files("src", "rootfs-tools", "include", suffixes={".c", ".h"})
    found = [violation for path in checked for violation in violations(path, sources)]
    return "\n".join(found) or 0


if __name__ == "__main__":
    sys.exit(main())
