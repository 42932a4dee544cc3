"""Measures Transom against its peers, prints the tables, and writes them into docs/performance.md."""

import argparse
import json
import os
from pathlib import Path

from benchmarks import files, page, processes, tables
from benchmarks.measures import MEASURES


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    parser.add_argument(
        "measures",
        nargs="*",
        metavar="MEASURE",
        help=f"any of {', '.join(MEASURES)}; all by default. `page` only writes the page, from the stored results",
    )
    parser.add_argument(
        "-k", "--models", nargs="+", metavar="TEXT", help="only the rows whose name holds one of these; leaves the page"
    )
    parser.add_argument("--threads", type=int, default=os.cpu_count(), help="for every contestant; all by default")
    parser.add_argument("--rounds", type=int, default=5, help="how many turns each contestant gets; 5 by default")
    parser.add_argument("--cache", type=Path, default=files.DEFAULT_CACHE, help="the folder for models and results")
    arguments = parser.parse_args()
    if unknown := set(arguments.measures) - {*MEASURES, "page"}:
        parser.error(f"there is no measure {unknown.pop()!r}")
    if min(arguments.threads, arguments.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    processes.use_threads(arguments.threads)
    store = arguments.cache / f"results-{arguments.threads}-threads.json"

    def stored() -> tables.Results:
        return {name: {} for name in MEASURES} | (json.loads(store.read_text()) if store.exists() else {})

    for name, measure in MEASURES.items():
        if arguments.measures and name not in arguments.measures:
            continue
        for row in measure.rows:
            if arguments.models and not any(text in row for text in arguments.models):
                continue
            found = measure.take(arguments.cache.absolute(), row, arguments.rounds)
            results = stored()
            results[name][row] = found
            store.write_text(json.dumps(results, indent=1))
            print(f"{name} {row}: {tables.summary(found)}", flush=True)
    if not arguments.models:
        print(*page.write(stored(), arguments.threads), sep="\n\n")


if __name__ == "__main__":
    main()
