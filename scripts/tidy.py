"""Runs clang-tidy on every C++ file of the project, skipping those that passed before with the same contents.

Usage: tidy.py BUILD_FOLDER CACHE_FOLDER
"""

import functools
import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
OWN_FOLDERS = ("src", "cli", "python", "tests")


@functools.cache
def fingerprint(path: Path) -> str:
    """Of the file and of the project's headers that it includes."""
    text = path.read_text()
    folders = (path.parent, ROOT / "src", ROOT / "include")
    headers = [folder / name for name in re.findall(r'^#include "(.+\.h)"', text, re.MULTILINE) for folder in folders]
    parts = [text, *(fingerprint(header) for header in headers if header.exists())]
    return hashlib.sha256("".join(parts).encode()).hexdigest()


def tidy(path: Path, build: Path, passed: Path) -> bool:
    mark = passed / fingerprint(path)
    if mark.exists():
        return True
    command = ["clang-tidy", "--quiet", "-p", str(build), "--extra-arg=-Wno-unknown-warning-option", str(path)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    mark.touch()
    return True


def main(build: Path, cache: Path) -> int:
    settings = subprocess.check_output(["clang-tidy", "--version"]) + (ROOT / ".clang-tidy").read_bytes()
    passed = cache / hashlib.sha256(settings).hexdigest()[:16]
    passed.mkdir(parents=True, exist_ok=True)
    compiled = {Path(entry["file"]) for entry in json.loads((build / "compile_commands.json").read_text())}
    files = sorted(path for path in compiled if any(path.is_relative_to(ROOT / folder) for folder in OWN_FOLDERS))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(lambda path: tidy(path, build, passed), files))
    print(f"clang-tidy accepts {sum(results)} of {len(results)} files.")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2])))
