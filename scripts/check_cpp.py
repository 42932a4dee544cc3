"""Checks each C++ file of the project, skipping those that passed before with the same contents.

Usage: check_cpp.py tidy|macos BUILD_FOLDER CACHE_FOLDER TOOL [SECONDS]

`tidy` runs clang-tidy, and TOOL is its version. `macos` compiles for Apple silicon, and TOOL is that compiler. Files
go in the order of their last change, the newest first. With a time, none is started after it.
"""

import functools
import hashlib
import itertools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
OWN_FOLDERS = ("src", "cli", "python", "tests", "fuzz", "benchmarks")
# Parsing these is most of the work on a short file, so they are precompiled once.
COMMON_HEADERS = (
    "algorithm array bit cmath complex deque filesystem functional limits map memory numbers numeric optional "
    "set span string unordered_map unordered_set variant vector fmt/format.h"
)
LANGUAGE = ["-std=c++20", "-fno-math-errno"]
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wno-missing-field-initializers", "-Werror"]
LIBRARY_HEADERS = (
    "benchmark CLI fmt gtest hwy jconfig.h jerror.h jmorecfg.h jpeglib.h libdeflate.h libexif mimalloc.h nlohmann "
    "openssl protozero simdjson.h spng.h zconf.h zlib.h"
)

Check = Callable[[Path, list[str]], list[str]]
"""Gives the command for a file and its flags."""


@functools.cache
def with_headers(path: Path) -> frozenset[Path]:
    """The file and those of the project's headers that it includes, directly or not."""
    folders = (path.parent, ROOT / "src", ROOT / "include", ROOT)
    names = re.findall(r'^#include "(.+\.h)"', path.read_text(), re.MULTILINE)
    headers = [folder / name for name in names for folder in folders]
    return frozenset([path]).union(*(with_headers(header) for header in headers if header.exists()))


def fingerprint(path: Path) -> str:
    return hashlib.sha256(b"".join(part.read_bytes() for part in sorted(with_headers(path)))).hexdigest()


def newest_first(files: list[Path]) -> list[Path]:
    """By the last change to a file or to a header of its name. Uncommitted changes are the newest."""
    names = subprocess.check_output(["git", "diff", "--name-only", "HEAD"], cwd=ROOT, text=True).split()
    names += subprocess.check_output(["git", "log", "--format=", "--name-only"], cwd=ROOT, text=True).split()
    ages = {ROOT / name: age for age, name in reversed(list(enumerate(names)))}
    return sorted(files, key=lambda path: min(ages.get(path, -1), ages.get(path.with_suffix(".h"), len(names))))


def search_flags(command: str) -> list[str]:
    """The include paths and macros of a compiler command. The rest is for GCC."""
    words = shlex.split(command)
    paths = [f"-isystem{path}" for flag, path in itertools.pairwise(words) if flag == "-isystem"]
    return paths + [word for word in words if word.startswith(("-I", "-D")) and word != "-DNDEBUG"]


def precompile(compiler: str, folder: Path, flags: list[str]) -> list[str]:
    """Returns the flags that use the result."""
    header, compiled = folder / "common.h", folder / "common.pch"
    header.write_text("".join(f"#include <{name}>\n" for name in COMMON_HEADERS.split()))
    command = [compiler, "-c", "-xc++-header", "-fpch-instantiate-templates", *flags, str(header), "-o", str(compiled)]
    subprocess.run(command, check=True)
    return ["-include-pch", str(compiled)]


def tidy_check(version: str, scratch: Path, base_flags: list[str]) -> Check:
    flags = [*LANGUAGE, *precompile(f"clang++-{version}", scratch, [*LANGUAGE, *base_flags])]
    return lambda path, own_flags: [f"clang-tidy-{version}", "--quiet", str(path), "--", *flags, *own_flags]


def macos_check(compiler: str, scratch: Path, base_flags: list[str]) -> Check:
    """Of the system's headers it sees only the libraries', so that one which a Mac lacks is missed here too."""
    for root in (Path("/usr/include"), *Path("/usr/include").glob("*-linux-gnu")):
        for found in (root / name for name in LIBRARY_HEADERS.split()):
            if found.is_dir():
                shutil.copytree(found, scratch / found.name, dirs_exist_ok=True)
            elif found.exists():
                shutil.copy(found, scratch)
    flags = [*LANGUAGE, *WARNINGS, f"-isystem{scratch}", "-O0", "-fno-sanitize=undefined"]
    # Darwin's <math.h> takes a part of <float.h>, and after a precompiled header the rest can no longer be included.
    flags += ["-DFLT_MAX=__FLT_MAX__", "-DDBL_MAX=__DBL_MAX__"]
    flags.append("-Wno-c2y-extensions")  # Google Benchmark's macros count with __COUNTER__.
    flags += precompile(compiler, scratch, [*flags, *base_flags])
    output = ["-c", "-emit-llvm", "-Xclang", "-disable-llvm-passes", "-o"]
    return lambda path, own_flags: [
        compiler,
        *flags,
        *own_flags,
        str(path),
        *output,
        f"{scratch / fingerprint(path)}.bc",
    ]


def main(kind: str, build: Path, cache: Path, tool: str, seconds: str = "inf") -> int:
    settings = subprocess.check_output([f"clang-tidy-{tool}" if kind == "tidy" else tool, "--version"])
    passed = cache / hashlib.sha256(settings + (ROOT / ".clang-tidy").read_bytes()).hexdigest()[:16]
    passed.mkdir(parents=True, exist_ok=True)
    entries = json.loads((build / "compile_commands.json").read_text())
    flags = {Path(entry["file"]): search_flags(entry["command"]) for entry in entries}
    files = sorted(path for path in flags if any(path.is_relative_to(ROOT / folder) for folder in OWN_FOLDERS))
    if not files:
        sys.exit(f"{build} builds none of this checkout's files")
    files = newest_first(files)
    deadline = time.monotonic() + float(seconds)

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
        make_check = tidy_check if kind == "tidy" else macos_check
        command_for = make_check(tool, Path(scratch), flags[ROOT / "src" / "io" / "json.cpp"])

        def check(path: Path) -> bool | None:
            mark = passed / fingerprint(path)
            if mark.exists():
                return True
            if time.monotonic() > deadline:
                return None
            result = subprocess.run(command_for(path, flags[path]), capture_output=True, text=True, check=False)
            if result.returncode != 0:
                print(result.stdout or result.stderr, flush=True)
                return False
            mark.touch()
            return True

        results = list(pool.map(check, files))
    checker = "clang-tidy" if kind == "tidy" else "The compiler for macOS"
    print(f"{checker} accepts {results.count(True)} of {len(results)} files; {results.count(None)} are left for later.")
    return 1 if False in results else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), *sys.argv[4:]))
