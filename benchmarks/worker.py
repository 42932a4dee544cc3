"""The other end of `processes.Worker`.

It calls the function that its first argument names. A result is the answer. If the result is itself a function, each
line of input asks to time that for so many seconds.
"""

import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path


def repeat(step: Callable[[], object], seconds: float) -> list[float]:
    times: list[float] = []
    while not times or sum(times) < seconds:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return times


def main() -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Libraries print.
    module, function = sys.argv[1].split(":")
    try:
        result = getattr(importlib.import_module(module), function)(*map(Path, sys.argv[2:]))
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {' '.join(str(error).split())[:300]}")
    print(json.dumps({} if callable(result) else result or {}), file=answers)
    for line in sys.stdin:
        print(json.dumps(repeat(result, float(line))), file=answers)


if __name__ == "__main__":
    main()
