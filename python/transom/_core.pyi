from collections.abc import Callable, Sequence
from os import PathLike

from transom._arrays import Packed, Unpacked
from transom._inputs import InputRequest, OutputRequest, SizeRequest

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
    def run(self, inputs: Sequence[Packed], /) -> list[Unpacked]: ...

def load(path: str | PathLike[str], /) -> Model: ...
def convert(
    source: str | PathLike[str],
    destination: str | PathLike[str],
    inputs: Sequence[InputRequest],
    sizes: Sequence[SizeRequest],
    outputs: Sequence[OutputRequest],
    half: bool | None,
    ios: int | None,
    opset: int | None,
    verify: bool,
    samples: Sequence[Packed],
    original: Callable[[list[Unpacked]], list[Packed] | str] | None,
    is_eager: bool,
) -> tuple[str, str]: ...
