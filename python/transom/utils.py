"""coremltools' short path to `models.utils`."""

from transom.models.utils import (
    MultiFunctionDescriptor,
    bisect_model,
    load_spec,
    rename_feature,
    save_multifunction,
    save_spec,
    split_model,
)

__all__ = [
    "MultiFunctionDescriptor",
    "bisect_model",
    "load_spec",
    "rename_feature",
    "save_multifunction",
    "save_spec",
    "split_model",
]
