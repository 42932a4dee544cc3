"""Checks that each layer includes only those that it builds on, and the command nothing of the compiler."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Layers in one group may not include each other. A folder belongs to the longest name that it starts with.
GROUPS = [
    ["transom"],
    ["support"],
    ["tensor"],
    ["io", "weights", "shape"],
    ["pictures", "ir"],
    ["simd", "compose"],
    ["reference"],
    ["transforms"],
    ["autodiff", "import", "engine"],
    ["export"],
    ["formats/format.h", "formats/violation.h"],
    ["formats/torch", "formats/onnx", "formats/coreml", "formats/coreai"],
    ["formats", "runtime"],
    ["verify", "train"],
    ["compress"],
    ["driver"],
    ["api"],
]
LEVELS = {layer: level for level, group in enumerate(GROUPS) for layer in group}
FOR_THE_COMMAND = {"transom", "support", "tensor", "io", "pictures"}


def layer_of(path: str) -> str:
    return max((layer for layer in LEVELS if f"{path}/".startswith(f"{layer}/")), key=len)


def includes_of(path: Path) -> list[str]:
    return re.findall(r'^#include "(.+/.+)"', path.read_text(), re.MULTILINE)


def main() -> int:
    breaches = []
    for path in sorted((ROOT / "src").rglob("*.[ch]*")):
        layer = layer_of(path.relative_to(ROOT / "src").as_posix())
        for included in includes_of(path):
            other = layer_of(included)
            is_own_header = other.endswith(".h") and layer.endswith(".h")
            if other != layer and LEVELS[other] >= LEVELS[layer] and not is_own_header:
                breaches.append(f"{path.relative_to(ROOT)} includes {included}")
    for path in sorted((ROOT / "cli").glob("*.[ch]*")):
        private = [included for included in includes_of(path) if layer_of(included) not in FOR_THE_COMMAND]
        breaches += [f"{path.relative_to(ROOT)} includes {included}" for included in private]
    print("\n".join(breaches) or "The layers are in order.")
    return 1 if breaches else 0


if __name__ == "__main__":
    sys.exit(main())
