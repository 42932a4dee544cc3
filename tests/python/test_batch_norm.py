import pytest
import torch
from torch import nn, randn

import transom
from support import DIALECTS, check, export, mil_ops

LAYERS = {2: nn.BatchNorm1d, 3: nn.BatchNorm1d, 4: nn.BatchNorm2d, 5: nn.BatchNorm3d}


def trained(norm):
    for name in ("weight", "bias", "running_mean", "running_var"):
        if getattr(norm, name) is not None:
            nn.init.uniform_(getattr(norm, name), 0.5, 2)
    return norm.eval()


class Each(nn.ModuleList):
    def forward(self, x):
        return [layer(x) for layer in self]


@pytest.mark.parametrize("rank", LAYERS)
def test_every_rank_with_and_without_affine_terms_and_statistics(rank):
    flags = (True, False)
    model = Each(trained(LAYERS[rank](3, affine=a, track_running_stats=t, eps=0.01)) for a in flags for t in flags)
    shape = (4, 3, 5, 2, 6)[:rank]
    ranges = {0: (2, 16)} | ({rank - 1: (2, 32)} if rank > 2 else {})
    other = randn((7, 3, 5, 2)[: rank - 1] + ((9,) if rank > 2 else (3,)))
    check(model, randn(shape) * 3 + 1, ranges=[ranges], others=[(other,)], dialects=DIALECTS)


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Linear(5, 6), (3, 5)),
        (nn.Conv2d(4, 6, 3, groups=2, bias=False), (2, 4, 7, 7)),
        (nn.ConvTranspose2d(4, 6, 3, stride=2, groups=2), (2, 4, 5, 5)),
    ],
)
def test_folds_into_the_layer_before(layer, shape, tmp_path):
    model = nn.Sequential(layer, trained(LAYERS[len(shape)](6)))
    check(model, randn(shape))
    transom.convert(export(model, randn(shape)), compute_precision="float32").save(tmp_path / "m.mlpackage")
    assert len(mil_ops(tmp_path / "m.mlpackage")) == 1


def test_is_not_folded_into_a_layer_with_another_user():
    conv, norm = nn.Conv1d(2, 3, 1), trained(nn.BatchNorm1d(3))

    class Model(nn.ModuleList):
        def forward(self, x):
            y = self[0](x)
            return self[1](y) + y

    check(Model([conv, norm]), randn(2, 2, 5))


def test_training_mode_uses_the_batch_and_warns():
    model = trained(nn.BatchNorm2d(3)).train()
    check(model, randn(4, 3, 5, 5), dialects=DIALECTS)
    report = transom.convert(export(model, randn(4, 3, 5, 5)), convert_to="onnx").report
    assert any("model.eval()" in warning for warning in report.warnings)


def test_half_data_with_single_precision_statistics():
    check(trained(nn.BatchNorm2d(3)), randn(2, 3, 4, 4).half(), tolerance=2e-3)


def test_other_norms():
    layers = [nn.InstanceNorm2d(4, affine=True), nn.GroupNorm(2, 4), nn.LayerNorm(6), nn.RMSNorm(6)]
    model = Each([*layers, trained(nn.InstanceNorm2d(4, track_running_stats=True))]).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter)
    check(model, randn(2, 4, 5, 6), ranges=[{0: (1, 4), 2: (2, 32)}], others=[(randn(1, 4, 9, 6),)])
