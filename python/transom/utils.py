"""coremltools' short path to `models.utils`."""

from transom.models.utils import load_spec, rename_feature, save_spec

__all__ = ["load_spec", "rename_feature", "save_spec"]
