import torch

# The tests make TorchScript files as users of earlier versions did. PyTorch 2.16 keeps these only under private names.
torch.jit.trace, torch.jit.script = torch.jit._trace.trace, torch.jit._script.script
torch.jit.save, torch.jit.load = torch.jit._serialization.save, torch.jit._serialization.load
torch.jit.freeze = torch.jit._freeze.freeze
