"""Everything that imports PyTorch. It is only loaded when a live model is converted."""
