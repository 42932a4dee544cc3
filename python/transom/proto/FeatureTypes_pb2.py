"""`ArrayFeatureType`, `ImageFeatureType` and the other messages of a spec, which are built when first asked for."""  # noqa: N999

from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    from transom._messages import message_class

    try:
        return message_class(name)
    except KeyError:
        raise AttributeError(f"Transom has no message {name!r}") from None
