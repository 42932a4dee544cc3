"""Runs clang-tidy on every C++ file of the project, skipping those that passed before with the same contents.

Usage: tidy.py BUILD_FOLDER CACHE_FOLDER VERSION [COMMIT]

With a commit, it only checks the files that differ from it, themselves or in a header that they include.
"""

import functools
import hashlib
import itertools
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
OWN_FOLDERS = ("src", "cli", "python", "tests", "fuzz", "benchmarks")
# Parsing these is most of the work on a short file, so they are precompiled once.
COMMON_HEADERS = (
    "algorithm array bit cmath complex deque filesystem functional limits map memory numbers numeric optional set "
    "span string unordered_map unordered_set variant vector fmt/format.h"
)
LANGUAGE = ["-std=c++20", "-fno-math-errno"]


@functools.cache
def with_headers(path: Path) -> frozenset[Path]:
    """The file and those of the project's headers that it includes, directly or not."""
    folders = (path.parent, ROOT / "src", ROOT / "include", ROOT)
    names = re.findall(r'^#include "(.+\.h)"', path.read_text(), re.MULTILINE)
    headers = [folder / name for name in names for folder in folders]
    return frozenset([path]).union(*(with_headers(header) for header in headers if header.exists()))


def fingerprint(path: Path) -> str:
    return hashlib.sha256(b"".join(part.read_bytes() for part in sorted(with_headers(path)))).hexdigest()


def changed_since(commit: str, files: list[Path]) -> list[Path]:
    """All of them if the checks have changed, or the clone lacks the commit."""
    diff = subprocess.run(["git", "diff", "--name-only", commit, "--"], cwd=ROOT, capture_output=True, text=True)
    changed = {ROOT / name for name in diff.stdout.splitlines()}
    if diff.returncode != 0 or ROOT / ".clang-tidy" in changed:
        return files
    return [path for path in files if changed & with_headers(path)]


def search_flags(command: str) -> list[str]:
    """The include paths and macros of a compiler command. The rest is for GCC."""
    words = shlex.split(command)
    paths = [f"-isystem{path}" for flag, path in itertools.pairwise(words) if flag == "-isystem"]
    return paths + [word for word in words if word.startswith(("-I", "-D")) and word != "-DNDEBUG"]


def precompile(version: str, folder: Path, flags: list[str]) -> Path:
    header, compiled = folder / "common.h", folder / "common.pch"
    header.write_text("".join(f"#include <{name}>\n" for name in COMMON_HEADERS.split()))
    command = [f"clang++-{version}", "-xc++-header", "-fpch-instantiate-templates", *LANGUAGE, *flags]
    subprocess.run([*command, str(header), "-o", str(compiled)], check=True)
    return compiled


def main(build: Path, cache: Path, version: str, commit: str | None = None) -> int:
    program = f"clang-tidy-{version}"
    settings = subprocess.check_output([program, "--version"]) + (ROOT / ".clang-tidy").read_bytes()
    passed = cache / hashlib.sha256(settings).hexdigest()[:16]
    passed.mkdir(parents=True, exist_ok=True)
    entries = json.loads((build / "compile_commands.json").read_text())
    flags = {Path(entry["file"]): search_flags(entry["command"]) for entry in entries}
    files = sorted(path for path in flags if any(path.is_relative_to(ROOT / folder) for folder in OWN_FOLDERS))
    if not files:
        sys.exit(f"{build} builds none of this checkout's files")
    if commit:
        files = changed_since(commit, files)

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
        common = precompile(version, Path(scratch), flags[ROOT / "src" / "base" / "error.cpp"])

        def tidy(path: Path) -> bool:
            mark = passed / fingerprint(path)
            if mark.exists():
                return True
            command = [program, "--quiet", str(path), "--", *LANGUAGE, "-include-pch", str(common), *flags[path]]
            result = subprocess.run(command, capture_output=True, text=True, check=False)
            if result.returncode != 0:
                print(result.stdout or result.stderr, flush=True)
                return False
            mark.touch()
            return True

        results = list(pool.map(tidy, files))
    print(f"clang-tidy accepts {sum(results)} of {len(results)} files.")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:]))
