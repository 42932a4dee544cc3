"""The tokens that a model is verified with."""

from __future__ import annotations

from typing import Any

import torch

# Prose, numbers, code and other scripts each drive different channels of a trained model to their extremes.
_TEXT = """The lighthouse keeper wrote down the weather each day. On 14 March 1921, the wind turned to the north-east,
and by noon it had reached 63 knots. "Nobody will sail today," she said, and went back to her books.

Why does the tide rise twice a day? The Moon pulls harder on the near side of the Earth than on its centre, and less on
the far side, so the sea bulges at both.

```python
def mean(values: list[float]) -> float:
    return sum(values) / len(values)  # fails if len(values) == 0
```

1. Boil 1.5 litres of water.
2. Add 250 g of rice, and WAIT!

Über den Hügeln ging die Sonne auf. ¿Dónde está la estación? 今日は海が静かです。 Thanks, that's all I needed :)
"""


class Tokens:
    """Real text if there is a tokenizer, and otherwise seeded ids."""

    def __init__(self, tokenizer: Any, vocabulary: int) -> None:
        self._vocabulary = vocabulary
        self._generator = torch.Generator().manual_seed(0)
        ids = [] if tokenizer is None else tokenizer(_TEXT, verbose=False)["input_ids"]
        self._text = torch.tensor(ids) if ids and max(ids) < vocabulary else self.random(256)[0]

    def text(self, length: int, start: int = 0) -> torch.Tensor:
        return self._text[torch.arange(start, start + length) % len(self._text)][None]

    def random(self, length: int) -> torch.Tensor:
        return torch.randint(self._vocabulary, (1, length), generator=self._generator)
