"""Generates with a saved model, and needs neither PyTorch nor transformers."""
