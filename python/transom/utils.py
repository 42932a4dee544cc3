"""coremltools' short path to `models.utils`."""

from transom.models.utils import MultiFunctionDescriptor, load_spec, rename_feature, save_multifunction, save_spec

__all__ = ["MultiFunctionDescriptor", "load_spec", "rename_feature", "save_multifunction", "save_spec"]
