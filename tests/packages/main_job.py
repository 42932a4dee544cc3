"""The main job, as a user without PyTorch does it. Run it with a fresh environment's Python, outside the checkout.

Usage: main_job.py inpainter.pt2
"""

import importlib.metadata
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import transom

source, prefix, package = sys.argv[1], Path(sys.prefix).resolve(), Path(transom.__file__).resolve().parent
command = prefix / "bin" / "transom"
assert package.is_relative_to(prefix)
assert not any(importlib.util.find_spec(name) for name in ("torch", "coremltools", "onnx"))
assert (package / "py.typed").exists() and (package / "_core.pyi").exists()
licences = {path.parent.name for path in importlib.metadata.files("transom") or () if "licenses" in path.parts}
assert {"fmt", "hwy", "libdeflate", "libexif", "libjpeg-turbo", "libspng", "nanobind", "simdjson"} <= licences, licences

if sys.platform == "linux":
    on_every_system = re.compile(r"lib(c|m|z|dl|rt|util|pthread|gcc_s|stdc\+\+)\.so|.*/ld-linux")
    for binary in (command, transom._core.__file__):
        for name, path in re.findall(r"(\S+) => (\S+)", subprocess.check_output(["ldd", binary], text=True)):
            assert on_every_system.match(name) or Path(path).resolve().is_relative_to(prefix), f"{binary} needs {path}"

inputs = {"image": np.random.default_rng(0).random((1, 3, 90, 75)), "mask": np.ones((1, 1, 90, 75))}
expected = transom.load(source).predict(inputs)["output"]
for output in ("model.mlpackage", "model.onnx"):
    subprocess.run([command, "convert", source, "-o", output, "--quiet"], check=True)
    np.testing.assert_allclose(transom.load(output).predict(inputs)["output"], expected, atol=0.01)

for suffix in (".png", ".jpg"):
    Image.fromarray(np.full((24, 32, 3), 200, np.uint8)).save(picture := Path("picture").with_suffix(suffix))
    image = ["--input", "image:1x3x24x32", "--image", "image:scale=1/255", "--sample", f"image={picture}"]
    subprocess.run([command, "convert", source, "-o", "image.mlpackage", "--quiet", *image], check=True)

model = transom.convert(source)
assert model.report.verified
model.author = "a test"
model.save("edited.mlpackage")
assert transom.load("edited.mlpackage").author == "a test"
