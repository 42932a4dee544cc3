"""The layers of torch.nn and torchvision, several to a model."""

import itertools

import onnx
import pytest
import torch
import torch.nn.functional as F
from torch import nn, rand, randint, randn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import transom
from support import Function, assert_close, check, export, mil_ops, run_torch, runners_for, to_numpy

aten = torch.ops.aten
PLAIN = {"dialects": ("default",)}
SIDES = [{2: (4, 96), 3: (4, 96)}]


class Each(nn.ModuleList):
    def forward(self, *inputs):
        return [layer(*inputs) for layer in self]


def test_nearest_resizing_picks_the_pixels_that_pytorch_picks():
    def model(x):
        targets = [{"size": (5, 17)}, {"scale_factor": (1.1, 2.2)}, {"scale_factor": (0.6, 3.0)}]
        return [F.interpolate(x, mode=mode, **target) for mode in ("nearest", "nearest-exact") for target in targets]

    # At 4 by 4 the scales leave one size and double the other, which PyTorch treats apart in small images.
    others = [(randn(1, 2, 4, 4),), (randn(1, 2, 70, 81),)]
    check(model, randn(1, 2, 9, 13), ranges=SIDES, others=others, tolerance=0, **PLAIN)


def test_smooth_resizing_with_and_without_antialiasing():
    def model(x):
        results = [F.interpolate(x, (5, 9), mode="lanczos", antialias=True)]
        for mode, antialias, corners in itertools.product(("bilinear", "bicubic"), (False, True), (False, True)):
            options = {"mode": mode, "antialias": antialias, "align_corners": corners}
            results += [F.interpolate(x, (1, 7), **options), F.interpolate(x, scale_factor=(1.1, 0.6), **options)]
        return results

    others = [(randn(1, 2, 4, 4),), (randn(1, 2, 23, 40),)]
    check(model, randn(1, 2, 11, 13), ranges=SIDES, others=others, **PLAIN)


def test_the_resizing_overloads_with_a_scale_for_each_axis():
    def model(x):
        return (
            aten.upsample_nearest1d(x[0, 0], [9], 1.9),
            aten.upsample_bilinear2d(x[0], [6, 9], False, 1.6, None),
            aten.upsample_trilinear3d(x, [5, 4, 3], False, 1.7, 1.2, 0.7),
            aten.upsample_nearest3d(x, [3, 8, 5], 1.1, 2.2, 1.0),
        )

    check(model, randn(1, 2, 3, 4, 5), **PLAIN)


def test_sampling_on_grids():
    modes = list(
        itertools.product(("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection"), (False, True))
    )

    def model(x, grid, theta):
        warped = [
            F.grid_sample(x, F.affine_grid(theta, (2, 3, 4, 1), corners), align_corners=corners)
            for corners in (False, True)
        ]
        volume = F.grid_sample(x[:, None], grid.repeat(1, 1, 1, 2)[:, None, ..., :3], align_corners=False)
        return [F.grid_sample(x, grid, *mode) for mode in modes], warped, volume

    def sample(height):
        return randn(2, 3, height, 6), 2 * randn(2, 4, 3, 2), randn(2, 2, 3)

    check(model, *sample(5), ranges=[{2: (1, 16)}], others=[sample(1)], **PLAIN)


def test_adaptive_pooling_and_unpooling():
    def model(x):
        pooled, places = F.max_pool2d(x, 2, return_indices=True)
        masked = x.masked_fill(x > 2, -torch.inf)
        return (
            F.adaptive_avg_pool2d(masked, (3, 7)),
            F.adaptive_max_pool2d(x, (3, 7), return_indices=True),
            F.adaptive_max_pool1d(x[0], 1, return_indices=True),
            F.max_unpool2d(pooled, places, 2, output_size=x.shape[2:]),
            F.lp_pool2d(x, 2, 2),
        )

    ranges = [{2: (8, 32), 3: (8, 32)}]
    check(model, randn(2, 2, 9, 13), ranges=ranges, others=[(randn(2, 2, 23, 8),)], **PLAIN)


def test_fractional_pooling_with_given_samples():
    def model(x, samples):
        flat = F.fractional_max_pool2d(
            x[:, :, 0], (2, 3), (3, 5), return_indices=True, _random_samples=samples[..., :2]
        )
        return flat, F.fractional_max_pool3d(x, 2, (3, 2, 4), return_indices=True, _random_samples=samples)

    check(model, randn(2, 2, 6, 7, 12), rand(2, 2, 3), **PLAIN)


def test_patches_and_short_time_transforms():
    window = torch.hann_window(12) + 0.1
    patch = {"kernel_size": (2, 3), "dilation": (2, 1), "padding": (1, 2), "stride": (3, 2)}

    def model(x, signal):
        columns = F.unfold(x, **patch)
        spectrum = torch.stft(signal, 16, 5, 12, window, normalized=True, return_complex=True)
        return (
            columns,
            F.fold(columns.sin(), x.shape[2:], **patch),
            F.channel_shuffle(x, 2),
            spectrum,
            torch.stft(
                signal[0], 16, 4, 12, window, center=False, onesided=False, align_to_window=True, return_complex=True
            ),
            torch.istft(spectrum * spectrum.abs(), 16, 5, 12, window, normalized=True),
        )

    others = [(randn(1, 4, 5, 20), randn(2, 37))]
    check(model, randn(1, 4, 9, 13), randn(2, 64), ranges=[*SIDES, {1: (32, 200)}], others=others, **PLAIN)


def test_an_inverse_short_time_transform_of_a_given_length():
    def model(spectrum):
        full = torch.cat([spectrum, spectrum[2:]])
        return [torch.istft(spectrum, 8, 3, length=n) for n in (9, 23)], torch.istft(full, 8, 2, return_complex=True)

    check(model, randn(5, 6, dtype=torch.complex64), **PLAIN)


@pytest.mark.parametrize("steps", [2, 11])
def test_recurrent_layers(steps):
    layers = [
        nn.RNN(3, 4, nonlinearity="relu", bias=False),
        nn.RNN(3, 4, bidirectional=True),
        nn.GRU(3, 4, 2),
        nn.LSTM(3, 4, 2, bidirectional=True, batch_first=True),
        nn.LSTM(3, 4, proj_size=2),
    ]
    check(Each(layers), randn(steps, 2, 3), **PLAIN)


def test_cells_and_small_layers():
    normed = [nn.utils.parametrizations.weight_norm(nn.Linear(3, 4), dim=dim) for dim in (0, 1, None)]
    normed.append(nn.utils.parametrizations.spectral_norm(nn.Linear(3, 4)))
    cells = [nn.RNNCell(3, 4), nn.GRUCell(3, 4), nn.LSTMCell(3, 4, bias=False)]
    check(Each([*cells, *normed, nn.RReLU(), nn.Hardshrink(), nn.Softshrink(0.3)]).eval(), randn(2, 3))


def test_fused_attention_follows_the_masks_of_each_type():
    layer = nn.MultiheadAttention(8, 2).requires_grad_(False)
    weights = [layer.in_proj_weight, randn(24), layer.out_proj.weight, randn(8)]

    def model(x, pairs, padding):
        return [
            torch._native_multi_head_attention(x, x, x, 8, 2, *weights, mask, True, kind == 0, kind)
            for kind, mask in enumerate((pairs, padding))
        ]

    padding = torch.tensor([[False, False, True], [False, True, True], [False, False, False]])
    check(model, randn(3, 3, 8), torch.ones(3, 3, dtype=torch.bool).triu(1), padding, **PLAIN)


def check_traced(model, folder, shapes, *samples):
    """For what export cannot capture. Each string in `shapes` is a size from 1 to 32."""
    with torch.no_grad():
        torch.jit.trace(model.eval(), samples[0], check_trace=False).save(folder / "model.pt")
    inputs = []
    for shape, tensor in zip(shapes, samples[0], strict=True):
        sizes = [transom.RangeDim(1, 32, default=4, symbol=size) if isinstance(size, str) else size for size in shape]
        inputs.append(transom.TensorType(shape=sizes, dtype=tensor.numpy().dtype.type))
    for run, sample in itertools.product(runners_for(folder / "model.pt", inputs), samples):
        assert_close(run(to_numpy(sample)), run_torch(model, sample))


def test_partial_convolutions_keep_their_holes():
    class Partial(nn.ModuleList):
        def forward(self, x, mask):
            for layer in self:
                seen = F.conv2d(mask, torch.ones_like(layer.weight), padding=1)
                x, mask = layer(x * mask) * (seen.clamp(0, 1) / (seen + 1e-8)) * 288, seen.clamp(0, 1)
            return x, mask

    model, x = Partial(nn.Conv2d(32, 32, 3, padding=1, bias=False) for _ in range(4)).eval(), randn(1, 32, 32, 32)
    mask = F.pad(torch.zeros(1, 32, 21, 19), (6, 7, 5, 6), value=1)
    converted = transom.convert(model, example_inputs=(x, mask), convert_to="onnx")
    assert_close(list(converted.predict({"x": x, "mask": mask}).values()), run_torch(model, (x, mask)))


def test_packed_sequences_of_any_length(tmp_path):
    class Model(nn.ModuleList):
        def forward(self, x, lengths):
            results = []
            for layer in self:
                packed, state = layer(pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False))
                padded = pad_packed_sequence(packed, batch_first=True, padding_value=-1.0)
                results += [packed.data, *padded, pad_packed_sequence(packed, total_length=x.shape[1])[0], state]
            return tuple(results)

    def sample(steps, *lengths):
        return randn(len(lengths), steps, 3), torch.tensor(lengths)

    model = Model([nn.LSTM(3, 4, bidirectional=True), nn.GRU(3, 4, bidirectional=True), nn.LSTM(3, 4, proj_size=2)])
    check_traced(model, tmp_path, [("B", "T", 3), ("B",)], sample(6, 2, 5, 4), sample(12, 12, 1), sample(1, 1))


def test_the_fused_encoder_that_a_trace_records(tmp_path):
    class Model(nn.ModuleList):
        def forward(self, x, padding):
            causal = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)
            return self[0](x, src_key_padding_mask=padding), self[1](x, causal, padding)

    def sample(steps, *lengths):
        return randn(len(lengths), steps, 8), torch.arange(steps) >= torch.tensor(lengths)[:, None]

    nested = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2)
    model = Model([nested, nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True, norm_first=True)])
    check_traced(model, tmp_path, [("B", "T", 8), ("B", "T")], sample(5, 4, 2, 3), sample(9, 9, 1))
    assert "to_padded_tensor" in str(torch.jit.load(tmp_path / "model.pt").inlined_graph)


def test_connectionist_loss(tmp_path):
    class Model(nn.Module):
        def forward(self, x, labels, steps, counts):
            joined = F.ctc_loss(x.log_softmax(2), labels.flatten()[:8], steps, counts, blank=1, zero_infinity=True)
            return joined, F.ctc_loss(x.log_softmax(2), labels, steps, counts, blank=1, reduction="none")

    def sample(length):
        return randn(length, 3, 5), randint(2, 5, (3, 4)), torch.tensor([length, 6, 3]), torch.tensor([4, 0, 4])

    check_traced(Model(), tmp_path, [("T", 3, 5), (3, 4), (3,), (3,)], sample(9), sample(25))


def test_a_pooling_kernel_that_follows_the_image(tmp_path):
    class Model(nn.Module):
        def forward(self, x):
            return F.avg_pool2d(x, x.shape[2:]), F.max_pool2d(x, (x.shape[2], 1)), F.max_pool1d(x[0], x.shape[3])

    torch.jit.script(Model()).save(tmp_path / "model.pt")
    sides = [transom.RangeDim(1, 32, default=4, symbol=name) for name in "HW"]
    for run in runners_for(tmp_path / "model.pt", [transom.TensorType(shape=[1, 2, *sides])]):
        for x in (randn(1, 2, 3, 8), randn(1, 2, 7, 1)):
            assert_close(run([x.numpy()]), run_torch(Model(), [x]))


def test_losses():
    def model(x, y, classes, weight):
        signs, chances = y.sign(), y.sigmoid()
        results = [
            F.l1_loss(x, y),
            F.mse_loss(x, y, reduction="sum"),
            F.smooth_l1_loss(x, y, beta=0.5),
            F.huber_loss(x, y, delta=0.5),
            F.soft_margin_loss(x, signs),
            F.binary_cross_entropy(x.clamp(0, 1), chances, weight),
            F.binary_cross_entropy_with_logits(30 * x, chances, weight, pos_weight=weight),
            F.kl_div(x, y.relu(), reduction="batchmean"),
            F.poisson_nll_loss(x, 3 * chances, full=True),
            F.hinge_embedding_loss(x, signs),
            F.margin_ranking_loss(x, y, signs, margin=0.3),
            F.cosine_embedding_loss(x, y, signs[:, 0], margin=-0.5),
            F.triplet_margin_loss(x, y, x * y, p=3, swap=True),
            F.cross_entropy(x, chances, weight, label_smoothing=0.2),
            F.multi_margin_loss(x, classes, p=2, weight=weight),
            F.multilabel_margin_loss(x, (y * 2).long().clamp(-1, 3)),
        ]
        for reduction in ("none", "mean"):
            results.append(F.nll_loss(x, classes, ignore_index=2, reduction=reduction))
            results.append(
                F.cross_entropy(x, classes, weight, ignore_index=1, reduction=reduction, label_smoothing=0.2)
            )
        return results

    def sample(batch):
        return randn(batch, 4), randn(batch, 4), torch.arange(batch) % 4, rand(4)

    check(model, *sample(5), ranges=[{0: (2, 16)}] * 3, others=[sample(9)], **PLAIN)


def test_distances_and_bags():
    def model(x, y, forms, indices, offsets):
        bags = [F.embedding_bag(indices, y, offsets, mode=mode, padding_idx=-1) for mode in ("sum", "mean", "max")]
        weighted = F.embedding_bag(
            indices, y, offsets, mode="sum", per_sample_weights=indices.cos(), include_last_offset=True
        )
        distances = [
            F.pdist(x, 1),
            torch.cdist(x, y),
            torch.cdist(x, y, 3.0),
            F.pairwise_distance(x, y[0], keepdim=True),
        ]
        return (
            bags,
            weighted,
            distances,
            F.cosine_similarity(x[:, None], y, -1),
            F.bilinear(x, x.sin(), forms, y[:2, 0]),
        )

    def sample(rows):
        return (
            randn(rows, 3),
            randn(4, 3),
            randn(2, 3, 3),
            torch.tensor([3, 1, 0, 3, 2, 2, 1]),
            torch.tensor([0, 2, 2, 7]),
        )

    check(model, *sample(5), ranges=[{0: (3, 25)}], others=[sample(12)], **PLAIN)


def test_the_internal_ops_that_decompositions_leave():
    def model(x, w, classes):
        heads, rows, vector = x[None], x[0], w[0, 0]
        hidden = rows.diag_embed()[None, :2] < 0
        return (
            aten._scaled_dot_product_flash_attention_for_cpu(heads, heads[:, :1], heads[:, 1:], 0.0, True, scale=0.7)[
                0
            ],
            aten._scaled_dot_product_attention_math(x, x, x),
            aten._masked_softmax(w[None, :2], hidden, 3, 2),
            aten._trilinear(rows, w, x[1], [1, 3], [0], [1, 2], [2, 3]),
            aten._weight_norm_interface(w, w[:, :1, :1].contiguous(), 0),
            aten._batch_norm_no_update(rows, vector, vector, vector, vector.exp(), 0.1, 0.01)[0],
            aten._native_batch_norm_legit.no_stats(rows, vector, None, True, 0.1, 0.01),
            aten._convolution_mode(x.mT, w, None, [1], "same", [1], 1),
            aten.conv_tbc(x, w, vector, 1),
            aten.nll_loss_forward(rows, classes, vector, 1, 2),
            aten._embedding_bag(w[0], classes, classes[:1] * 0)[0],
            aten.embedding_renorm(w[0], classes, 1.0, 2.0),
            aten._euclidean_dist(rows, w[0]),
            aten.log_sigmoid_forward(x)[0],
        )

    check(model, randn(2, 3, 4), randn(4, 4, 4), torch.tensor([3, 2, 0]), **PLAIN)


def test_the_ops_of_torchvision():
    vision = pytest.importorskip("torchvision.ops")
    weight = randn(6, 2, 3, 2)

    def model(x, regions, scores, offsets):
        aligned = [vision.roi_align(x, regions, (2, 3), 0.5, *options) for options in ((-1, True), (2, False))]
        options = {"stride": (2, 1), "padding": (1, 0), "dilation": (1, 2), "mask": offsets[:, :12].sigmoid()}
        deformed = vision.deform_conv2d(x, offsets, weight, **options)
        return aligned, vision.roi_pool(x, regions, (2, 3), 0.5), vision.nms(regions[:, 1:], scores, 0.2), deformed

    def sample(count):
        corners = 16 * rand(count, 2) - 2
        regions = torch.cat([randint(2, (count, 1)), corners, corners + 10 * rand(count, 2)], 1)
        return randn(2, 4, 7, 8), regions, randn(count), 2 * randn(2, 24, 4, 6)

    check(model, *sample(9), ranges=[{}, {0: (1, 64)}, {0: (1, 64)}], others=[sample(40)], **PLAIN)


def test_invented_boxes_name_only_images_that_exist():
    vision = pytest.importorskip("torchvision.ops")
    x, boxes = randn(2, 3, 8, 9), torch.tensor([[1.0, 1, 1, 6, 5]])
    traced = torch.jit.trace(Function(lambda x, boxes: vision.roi_align(x, boxes, 2, sampling_ratio=2)), (x, boxes))
    model = transom.convert(traced, inputs=[transom.TensorType("x", x.shape), transom.TensorType("boxes", (4, 5))])
    assert model.report.verified


def test_slices_keep_their_fixed_sizes_in_apples_type_inference():
    def model(x):
        return x[:, 0, :3], x[:, -2, ::2], x[:, 1:6:2, -1]

    check(model, randn(2, 7, 5), ranges=[{1: (7, 16), 2: (4, 16)}], others=[(randn(2, 9, 4),)], **PLAIN)


def test_a_random_slope_is_refused():
    with pytest.raises(transom.Error, match="the slope is random"):
        transom.convert(export(nn.RReLU(), randn(2, 1, 3)), convert_to="onnx")


def test_layers_are_written_with_the_targets_own_ops(tmp_path):
    class Model(nn.LSTM):
        def forward(self, x, grid):
            image = F.grid_sample(F.interpolate(x, (5, 3), mode="bilinear"), grid, align_corners=False)
            return super().forward(image[0])[0]

    program = export(Model(3, 4), randn(1, 2, 4, 4), randn(1, 2, 3, 2))
    transom.convert(program).save(tmp_path / "model.mlpackage")
    assert {"resize_bilinear", "resample", "lstm"} <= {op.op_type for op in mil_ops(tmp_path / "model.mlpackage")}
    transom.convert(program, convert_to="onnx").save(tmp_path / "model.onnx")
    assert {"Resize", "GridSample", "LSTM"} <= {node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node}
