"""Prints docs/ops.md from the tables in the `transom` command.

Usage: write_ops_page.py COMMAND > docs/ops.md
"""

import json
import subprocess
import sys
import textwrap
from typing import Any

INTRODUCTION = """# Ops

`scripts/write_ops_page.py` makes this page from the readers' tables, which `transom ops` also prints. An op that is
listed can still be refused for certain arguments or targets; the error then says which.

## PyTorch

The in-place form of an op (`add_`) and the copying form of a view (`permute_copy`) convert wherever the plain op does.
"""


def listing(command: str, kind: str) -> Any:
    return json.loads(subprocess.check_output([command, "ops", "--format", kind, "--json"]))


def section(heading: str, ops: list[str]) -> str:
    return f"\n{heading}\n\n{textwrap.fill(', '.join(f'`{op}`' for op in ops), 120, break_on_hyphens=False)}\n"


def page(command: str) -> str:
    families = (section(f"### {family['title']}", family["ops"]) for family in listing(command, "torch")["families"])
    others = (
        section(f"## {title}", listing(command, title.replace(" ", "").lower())["ops"])
        for title in ("ONNX", "Core ML", "Core AI")
    )
    return "".join((INTRODUCTION, *families, *others))


if __name__ == "__main__":
    print(page(sys.argv[1]), end="")
