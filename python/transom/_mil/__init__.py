"""The MIL builder and composite ops. `transom.converters` gives them coremltools' import paths."""
