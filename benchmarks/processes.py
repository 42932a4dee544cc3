"""Every contestant runs in a process of its own.

A child's peak memory starts at its parent's, so the process that starts them imports nothing large.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

Result = dict[str, Any]


class ContestantError(Exception):
    pass


def use_threads(count: int) -> None:
    """For all processes that are started from now on."""
    os.environ.update(dict.fromkeys(("TRANSOM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(count)))


def thread_count() -> int:
    return int(os.environ["TRANSOM_THREADS"])


def _wait(process: subprocess.Popen[str]) -> int:
    """Returns the peak of the resident memory, in bytes."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def run(command: list[str]) -> Result:
    """The time and the peak memory of a whole process."""
    start = time.perf_counter()
    process = subprocess.Popen(command, text=True)
    memory = _wait(process)
    if process.returncode != 0:
        raise ContestantError(f"{' '.join(command)} ended with status {process.returncode}")
    return {"seconds": time.perf_counter() - start, "memory": memory}


class Worker:
    """A process that calls a function, named as "module:function", and then serves requests: see worker.py."""

    def __init__(self, function: str, *paths: Path) -> None:
        command = [sys.executable, "-m", "benchmarks.worker", function, *map(str, paths)]
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115 (it lives as long as the process)
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log, text=True
        )

    def answer(self) -> Any:
        """Waits for the next one, and then suspends the process, whose idle threads would otherwise spin."""
        assert self._process.stdout is not None
        line = self._process.stdout.readline()
        if not line:
            self._log.seek(0)
            raise ContestantError(self._log.read().strip().rpartition("\n")[2] or "it crashed")
        os.kill(self._process.pid, signal.SIGSTOP)
        return json.loads(line)

    def repeat(self, seconds: float) -> list[float]:
        """The times of as many steps as fit, and of one at least."""
        os.kill(self._process.pid, signal.SIGCONT)
        print(seconds, file=self._process.stdin, flush=True)
        return list(self.answer())

    def close(self) -> int:
        """Returns the peak memory."""
        os.kill(self._process.pid, signal.SIGKILL)
        self._log.close()
        return _wait(self._process)


def call(function: str, *paths: Path) -> Result:
    """What a function returns in a new process, and the peak memory of that."""
    worker = Worker(function, *paths)
    try:
        result: Result = worker.answer()
    finally:
        memory = worker.close()
    return result | {"memory": memory}
