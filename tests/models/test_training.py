"""Ten steps of a whole ResNet-18, from a file, against PyTorch's."""

import torch
import torchvision

import transom


def test_resnet18_follows_pytorch(tmp_path):
    torch.manual_seed(0)
    model = torchvision.models.resnet18()
    batches = [(torch.randn(8, 3, 224, 224), torch.randint(1000, (8,))) for _ in range(10)]
    torch.export.save(torch.export.export(model, batches[0][:1]), tmp_path / "model.pt2")
    session = transom.TrainingSession(tmp_path / "model.pt2", "cross_entropy", transom.SGD(0.001, momentum=0.9))
    optimizer = torch.optim.SGD(model.parameters(), 0.001, momentum=0.9)
    for x, target in batches:
        optimizer.zero_grad()
        expected = torch.nn.functional.cross_entropy(model(x), target)
        expected.backward()
        optimizer.step()
        error = abs(session.step(x, target).loss / expected.item() - 1)
        print(f"loss {expected.item():.5f}, relative error {error:.1e}")
        assert error < 1e-3
