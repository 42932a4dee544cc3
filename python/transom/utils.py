"""coremltools' short path to `models.utils`."""

from transom.models.utils import (
    MultiFunctionDescriptor,
    _is_macos,
    _macos_version,
    bisect_model,
    load_spec,
    make_pipeline,
    rename_feature,
    save_multifunction,
    save_spec,
    split_model,
)

__all__ = [
    "MultiFunctionDescriptor",
    "_is_macos",
    "_macos_version",
    "bisect_model",
    "load_spec",
    "make_pipeline",
    "rename_feature",
    "save_multifunction",
    "save_spec",
    "split_model",
]
