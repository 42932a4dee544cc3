"""The commands that the native `transom` hands over, with their options parsed. See cli/python.cpp."""

from __future__ import annotations

import dataclasses
import json
import signal
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import transom
from transom._core import printable_lines
from transom._settings import SUFFIXES

_REFUSED, _MISMATCH = 1, 3
_PRECISIONS = {"": None, "fp16": transom.precision.FLOAT16, "fp32": transom.precision.FLOAT32}


def main(encoded: str) -> int:
    request = json.loads(encoded)
    model, output, report, prompt, audio = sys.argv[3:]
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda received, _: sys.exit(128 + received))  # This removes the scratch folders.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    warnings.simplefilter("ignore")
    try:
        if request["command"] == "convert":
            _convert(request, model, Path(output), report)
        else:
            _generate(request, model, {"audio": audio} if audio else {"prompt": prompt})
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (transom.Error, transom.InternalError) as error:
        status = _MISMATCH if isinstance(error, transom.VerificationError) else _REFUSED
        print(f"transom: {_shown(str(error))}", file=sys.stderr)
        if request["json"]:
            print(json.dumps({"error": str(error), "status": status}))
        return status
    return 0


def _shown(text: str) -> str:
    return printable_lines(text.encode(errors="replace").decode())


def _convert(request: dict[str, Any], name: str, output: Path, page: str) -> None:
    if not output.absolute().parent.is_dir():
        raise transom.Error(f"cannot write {output}: its folder does not exist")
    converted = transom.from_pretrained(
        name,
        convert_to=next(kind for kind, suffix in SUFFIXES.items() if suffix == output.suffix.lower()),
        compute_precision=_PRECISIONS[request["precision"]],
        minimum_deployment_target=transom.target[f"iOS{request['target'][3:]}"] if request["target"] else None,
        report=page or None,
        package_dir=output,
        **request["keywords"],
    )
    assert converted.report is not None
    if request["json"]:
        fields = dataclasses.asdict(converted.report)
        print(json.dumps({name: value for name, value in fields.items() if not name.startswith("_")}))
    elif not request["quiet"]:
        print(_shown(f"Wrote {output}\n{converted.report}"), end="")


def _generate(request: dict[str, Any], path: str, given: dict[str, Any]) -> None:
    stream = transom.load(path).generate(**given, **request["keywords"], stream=True)
    pieces, first = [], None
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always", UserWarning)
        for piece in stream:
            first = first or (time.perf_counter(), len(stream.tokens))
            pieces.append(piece)
            if not request["json"]:
                print("\t".join(map(_shown, piece.split("\t"))), end="", flush=True)
    # The time to the first piece is that of loading the model and reading the prompt.
    rate = (len(stream.tokens) - first[1]) / (time.perf_counter() - first[0]) if first else 0
    result = {"text": "".join(pieces), "tokens": stream.tokens, "tokens_per_second": rate}
    print(json.dumps(result) if request["json"] else "", flush=True)
    for note in notes:
        print(f"Note: {note.message}", file=sys.stderr)
    if not request["json"] and not request["quiet"]:
        print(f"{len(stream.tokens)} tokens, {rate:.1f} tokens a second on this CPU", file=sys.stderr)
