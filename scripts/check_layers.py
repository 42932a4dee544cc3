"""Checks that each layer under src/ includes only itself and the layers that it builds on."""

import re
import sys
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "src"
# Layers in one group may not include each other.
GROUPS = [
    ["base"],
    ["shape", "pictures"],
    ["kernels", "compression"],
    ["ir"],
    ["ops"],
    ["eval"],
    ["compose"],
    ["passes"],
    ["formats/torch", "formats/onnx", "formats/coreml"],
    ["runtime"],
    ["verify", "train"],
    ["api"],
]
LEVELS = {layer: level for level, group in enumerate(GROUPS) for layer in group} | {"transom": -1}


def layer_of(folder: str) -> str:
    return next(layer for layer in LEVELS if f"{folder}/".startswith(f"{layer}/"))


def main() -> int:
    breaches = []
    for path in sorted(SOURCE.rglob("*.[ch]*")):
        layer = layer_of(path.parent.relative_to(SOURCE).as_posix())
        for included in re.findall(r'^#include "(.+)/[^/]+"', path.read_text(), re.MULTILINE):
            if layer_of(included) != layer and LEVELS[layer_of(included)] >= LEVELS[layer]:
                breaches.append(f"{path.relative_to(SOURCE.parent)} includes from {included}")
    print("\n".join(breaches) or "The layers are in order.")
    return 1 if breaches else 0


if __name__ == "__main__":
    sys.exit(main())
