import pytest
import torch
import torch.nn.functional as F
from torch import randn

import transom
from support import DIALECTS, check, export, mil_ops

MODES = ["constant", "reflect", "replicate", "circular"]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("spatial", [1, 2, 3])
def test_every_mode_at_any_size(mode, spatial):
    amounts = (1, 2, 3, 0, 2, 1)[: 2 * spatial]
    ranges = dict.fromkeys(range(2, 2 + spatial), (4, 32))
    others = [(randn(1, 2, *sizes[:spatial]),) for sizes in ((4, 4, 4), (9, 13, 5))]

    def model(x):
        return F.pad(x, amounts, mode), F.pad(x[0], amounts, mode)

    check(model, randn(1, 2, *(5, 6, 7)[:spatial]), ranges=[ranges], others=others)


@pytest.mark.parametrize("mode", MODES)
def test_negative_amounts_cut(mode):
    check(lambda x: F.pad(x, (-1, 2, 2, -2), mode), randn(1, 2, 6, 7))


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate"])
def test_amounts_that_depend_on_the_size_and_can_be_zero(mode):
    others = [(randn(1, 2, length),) for length in (16, 9, 23)]
    check(lambda x: F.pad(x, (1, -x.shape[-1] % 8), mode), randn(1, 2, 21), ranges=[{2: (9, 64)}], others=others)


def test_replication_wider_than_the_axis():
    check(lambda x: F.pad(x, (5, 4), "replicate"), randn(1, 2, 3), ranges=[{2: (2, 9)}], others=[(randn(1, 2, 2),)])


def test_constant_padding_of_other_types_and_axes():
    def model(x, n):
        return (
            F.pad(x, (0, 0, 1, 0, 0, 2), value=-torch.inf),
            F.pad(n, (1, 2), value=2**24 + 1),
            F.pad(n > 2, (2, 1), value=True),
            torch.view_as_real(F.pad(torch.complex(x, -x), (1, 1), value=2.0)),
            torch.view_as_real(F.pad(torch.complex(x, -x), (2, 1), "reflect")),
        )

    check(model, randn(2, 3, 4), torch.arange(6).reshape(2, 3))


def test_flip_and_roll():
    def model(x):
        return x.flip(0), x.flip(-1, 1), (x > 0).flip(2), x.roll(2, 2), x.roll((-1, 7), (1, 2)), x.rot90(3, (1, 2))

    check(model, randn(2, 3, 5), ranges=[{2: (3, 16)}], others=[(randn(2, 3, 7),)], dialects=list(DIALECTS)[:2])


def test_core_ml_reflects_only_the_last_two_axes(tmp_path):
    program = export(torch.nn.ReflectionPad3d(1), randn(1, 2, 3, 4, 5))
    transom.convert(program).save(tmp_path / "m.mlpackage")
    pads = [op for op in mil_ops(tmp_path / "m.mlpackage") if op.op_type == "pad"]
    assert [list(op.pad.val) for op in pads] == [[1, 1, 1, 1]]
