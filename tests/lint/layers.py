#!/usr/bin/python3
"""layers.py BUILD: checks the shape of the source.

A folder uses only folders that come before it in ORDER, and none that BARRED denies it. A header
that stands beside its source is private to that folder. No files call each other in a circle.
Uses are read both from the #include lines and from the symbols of the objects in BUILD.
"""

import graphlib
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ORDER = ["base", "spec", "linux", "layer", "git", "store", "proto", "rootfs-tools", "init",
         "search", "gateway", "project", "backend", "keeper", "client", "build", "tools", "rpc",
         "mcp", "api", "cli", "main"]
PROGRAMS = {"rootfs-tools", "init", "search", "gateway"}
BEHIND_THE_PROTOCOL = {"project", "backend", "keeper"}
BARRED = {folder: PROGRAMS - {folder} for folder in ORDER}
BARRED |= {front: PROGRAMS | BEHIND_THE_PROTOCOL for front in ORDER[ORDER.index("client"):-1]}

INCLUDE = re.compile(r'^#include "([^"]+)"', re.MULTILINE)

Graph = dict[Path, dict[Path, str]]


def files(*patterns: str) -> list[Path]:
    roots = ("src", "include", "rootfs-tools")
    return sorted(path for root in roots for each in patterns for path in Path(root).rglob(each))


def folder_of(path: Path) -> str:
    if path.parts[0] == "include":
        return path.parts[2]
    if path.parts[0] == "src":
        return path.parts[1].removesuffix(".c")
    return path.parts[0]


def includes() -> Graph:
    graph: Graph = {}
    for path in files("*.c", "*.h"):
        graph[path] = {}
        for name in INCLUDE.findall(path.read_text()):
            place = Path("include") if name.startswith("cowfold/") else path.parent
            graph[path][Path(os.path.normpath(place / name))] = "#include"
    return graph


def symbols(build: Path, source: Path, which: str) -> list[str]:
    objects = [build / kind / source.with_suffix(".o") for kind in ("obj", "static", "plain")]
    built = next(path for path in objects if path.exists())
    command = ["nm", "--extern-only", "--format=just-symbols", which, str(built)]
    return subprocess.check_output(command, text=True).split()


def calls(build: Path) -> Graph:
    sources = [path for path in files("*.c") if not path.stem.endswith("_generate")]
    homes = {name: path for path in sources for name in symbols(build, path, "--defined-only")}
    return {path: {homes[name]: name for name in symbols(build, path, "--undefined-only")
                   if name in homes} for path in sources}


def misuses(graph: Graph) -> Iterator[str]:
    for path, used in graph.items():
        ours = folder_of(path)
        if ours not in ORDER:
            yield f"{path}: add '{ours}' to ORDER in {__file__}"
            continue
        for other, how in used.items():
            theirs = folder_of(other)
            if theirs not in ORDER[:ORDER.index(ours) + 1] or theirs in BARRED[ours]:
                yield f"{path}: {ours} may not use {theirs} ({how} in {other})"
            elif other.suffix == ".h" and other.parts[0] != "include" and (
                    theirs != ours or path.parts[0] == "include"):
                yield f"{path}: {other} is private"


def circles(graph: Graph) -> Iterator[str]:
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        ring = error.args[1][::-1]
        yield "a circle: " + ", ".join(
            f"{one} uses {other} ({graph[one][other]})" for one, other in zip(ring, ring[1:]))


def main() -> str | int:
    graphs = includes(), calls(Path(sys.argv[1]))
    found = [line for graph in graphs for check in (misuses, circles) for line in check(graph)]
    return "\n".join(found) or 0


if __name__ == "__main__":
    sys.exit(main())
