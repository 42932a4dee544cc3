from collections.abc import Sequence
from os import PathLike

from transom._arrays import Packed
from transom._inputs import InputRequest, SizeRequest

version: str

class Error(Exception): ...
class VerificationError(Error): ...

class Model:
    @property
    def input_names(self) -> list[str]: ...
    @property
    def output_names(self) -> list[str]: ...
    def save(self, path: str | PathLike[str], /) -> None: ...

class Session:
    def __init__(self, model: Model, /) -> None: ...
    def run(self, inputs: Sequence[Packed], /) -> list[tuple[str, str, list[int], bytearray]]: ...

def load(path: str | PathLike[str], /) -> Model: ...
def convert(
    source: str | PathLike[str],
    destination: str | PathLike[str],
    inputs: Sequence[InputRequest],
    sizes: Sequence[SizeRequest],
    half: bool | None,
    ios: int | None,
    opset: int | None,
    verify: bool,
    samples: Sequence[Packed],
) -> tuple[str, str]: ...
