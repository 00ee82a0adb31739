"""The encoder's fast paths against the plain torch modules, computed in float64."""

import copy
import io
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

from ad2a.models.architecture import Architecture
from ad2a.models.encoder import Encoder
from ad2a.models.fast import cpu, gpu, portable
from ad2a.models.norm import SidedNorm
from ad2a.training.learner import Learner
from ad2a.training.stage import Recipe
from benchmarks import plain as baseline
from benchmarks.step import adaptation, batch

PATHS = {
    "cpu": lambda encoder, x, sides: encoder(x, sides),
    "portable": lambda encoder, x, sides: portable.encode(x, encoder.layers, sides),
    "gpu": lambda encoder, x, sides: gpu.encode(x.cuda(), encoder.cuda().layers, sides).cpu(),
}
each_path = pytest.mark.parametrize("path", ["cpu", "portable", pytest.param("gpu", marks=pytest.mark.gpu)])
TINY = [(4, 4), (8, 8)]


@pytest.fixture(autouse=True)
def _seeded_on_one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)


def trained_looking(stages):
    """An encoder with gammas of both signs, and statistics that differ between the sides."""
    encoder = Encoder(stages)
    with torch.no_grad():
        for _, norm, _ in encoder.layers:
            norm.weight.uniform_(0.5, 1.5)[1::2] *= -1
            norm.bias.uniform_(0, 0.5)
            for side in (0, 1):
                norm.statistics(side)[0].normal_(0, 0.1)
                norm.statistics(side)[1].uniform_(0.5, 1.5)
    return encoder


def side_state(encoder, side):
    state = encoder.state_dict()
    return {
        key: state[key.replace("running_", "target_") if side else key]
        for key in state
        if "target_" not in key
    }


def plain(stages, encoder, side):
    modules, channels = [], 1
    for widths in stages:
        for width in widths:
            modules += [
                nn.Conv3d(channels, width, 3, padding=1, bias=False),
                nn.BatchNorm3d(width),
                nn.ReLU(),
            ]
            channels = width
        modules.append(nn.MaxPool3d(2))
    network = nn.Sequential(*modules)
    network.load_state_dict(side_state(encoder, side))
    return network.train(encoder.training)


def error(found, expected):
    return ((found.cpu() - expected).norm() / expected.norm().clamp_min(1e-12)).item()


def errors(run, stages, encoder, x, sides, dtype=torch.float64):
    """The worst relative errors in output, gradients and running statistics."""
    networks = [plain(stages, encoder, side).to(dtype) for side in (0, 1)]
    groups = zip(sides, x.to(dtype).chunk(len(sides)), strict=True)
    expected = torch.cat([networks[side](group) for side, group in groups])
    found = run(encoder, x, sides)
    assert found.shape == expected.shape
    weights = torch.randn(found.shape, generator=torch.Generator().manual_seed(0))
    (found * weights).sum().backward()
    (expected * weights).sum().backward()
    gradients = [
        error(parameter.grad, sum(networks[side].get_parameter(name).grad for side in sides))
        for name, parameter in encoder.named_parameters()
    ]
    statistics = [
        error(value, networks[side].get_buffer(name))
        for side in (0, 1)
        for name, value in side_state(encoder, side).items()
        if "running_" in name
    ]
    return torch.tensor(
        [error(found, expected), torch.tensor(gradients).max(), torch.tensor(statistics).max()]
    )


@each_path
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    ("stages", "shape", "sides"),
    [
        (TINY, (4, 9, 11, 13), (0, 1)),
        (TINY, (1, 4, 4, 4), (1,)),
        ([(8, 8), (16, 16), (32, 32)], (2, 9, 8, 12), (0, 1)),
        ([(3,), (20, 1, 9)], (3, 7, 5, 10), (0,)),
        ([(8, 8)], (6, 2, 3, 53), (0, 1)),
    ],
)
def test_matches_plain_modules(path, training, stages, shape, sides):
    x = torch.randn(shape)[:, None]
    x[len(x) // 2 :] = 2 * x[len(x) // 2 :] + 1
    assert errors(PATHS[path], stages, trained_looking(stages).train(training), x, sides).max() < 1e-4


@pytest.mark.skipif(torch.cuda.is_available(), reason="the same kernels run on the GPU")
@pytest.mark.parametrize(
    ("stages", "shape", "sides", "training"),
    [([(3, 8), (20,)], (2, 5, 9, 7), (0, 1), True), ([(4,)], (1, 3, 2, 17), (1,), False)],
)
def test_the_gpu_kernels_match_in_tritons_interpreter(stages, shape, sides, training):
    def interpreted(encoder, x, sides):
        return gpu.encode(x, encoder.layers, sides)

    encoder, x = trained_looking(stages).train(training), torch.randn(shape)[:, None]
    assert errors(interpreted, stages, encoder, x, sides).max() < 1e-4


@pytest.mark.gpu
@pytest.mark.parametrize("stages", [[(8, 8), (16, 16), (32, 32), (64, 64), (128, 128)], [(40, 300), (16,)]])
def test_the_gpu_kernels_match_on_wide_layers(stages):
    x = torch.randn(4, 1, *(side + 2 ** len(stages) for side in (1, 7, 34)))
    output, gradients, statistics = errors(PATHS["gpu"], stages, trained_looking(stages), x, (0, 1))
    # Among this many values, rounding flips a ReLU or a pooling winner somewhere.
    assert output < 1e-4 and statistics < 1e-4 and gradients < 2e-2


@each_path
def test_matches_plain_modules_on_random_shapes(path):
    for _ in range(25):
        stages = torch.randint(2, 19, (2, 2)).tolist()
        x = torch.randn(2, 1, *torch.randint(4, 15, (3,)).tolist())
        assert errors(PATHS[path], stages, trained_looking(stages), x, (0, 1)).max() < 2e-4, (stages, x.shape)


@each_path
def test_a_background_of_ties_passes_each_gradient_once(path):
    x = torch.zeros(2, 1, 20, 17, 21)
    x[..., 2:6, 3:8, 1:6] = torch.randn(2, 1, 4, 5, 5)
    assert errors(PATHS[path], TINY, trained_looking(TINY), x, (0, 1)).max() < 2e-4


# A zero gamma just before pooling ties every window. The portable path then takes another valid subgradient.
@pytest.mark.parametrize(
    ("path", "layer"),
    [("cpu", 0), ("cpu", 1), ("portable", 0), pytest.param("gpu", 1, marks=pytest.mark.gpu)],
)
def test_a_zero_gamma_still_learns(path, layer):
    encoder = trained_looking(TINY)
    encoder.layers[layer].norm.weight.data[0] = 0
    assert errors(PATHS[path], TINY, encoder, torch.randn(2, 1, 8, 9, 7), (0,)).max() < 1e-4


@each_path
def test_scans_may_be_strided_and_are_left_alone(path):
    x = torch.randn(9, 2, 16, 1, 7).permute(1, 3, 0, 4, 2)[..., ::2]
    before = x.clone()
    assert errors(PATHS[path], TINY, trained_looking(TINY), x, (0, 1)).max() < 1e-4
    assert torch.equal(x, before)


@each_path
def test_divergence_shows_as_nan(path):
    encoder = Encoder(TINY)
    encoder.layers[1].convolution.weight.data[0, 0, 1, 1, 1] = torch.nan
    assert PATHS[path](encoder, torch.randn(2, 1, 8, 8, 8), (0,)).isnan().all()


@pytest.mark.parametrize("shape", [(9, 11, 13), (10, 9, 12)])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_bfloat16_is_as_accurate_as_plain_bfloat16(shape, device):
    def ours(encoder, x, sides):
        with torch.autocast(device, torch.bfloat16):
            features = encoder.to(device)(x.to(device), sides)
        assert features.dtype == torch.bfloat16
        return features.cpu()

    def layer_by_layer(encoder, x, sides):
        with torch.autocast("cpu", torch.bfloat16):
            for module in encoder.children():
                x = module(x, sides) if isinstance(module, SidedNorm) else module(x)
        return x

    # Rounding flips some ReLUs and pooling winners, so one draw's gradient error is noisy.
    draws = [(trained_looking(TINY), torch.randn(4, 1, *shape)) for _ in range(7)]
    found, usual = (
        torch.stack([errors(run, TINY, copy.deepcopy(encoder), x, (0, 1)) for encoder, x in draws]).median(0)[
            0
        ]
        for run in (ours, layer_by_layer)
    )
    assert (found < 2 * usual).all()


def test_the_portable_path_does_nothing_that_would_wait_for_a_gpu():
    encoder, x = Encoder([(8, 8), (32, 32)]), torch.randn(4, 1, 9, 11, 12)
    with torch.autograd.profiler.profile(use_kineto=False) as profile:
        portable.encode(x, encoder.layers, (0, 1)).sum().backward()
    called = {event.name for event in profile.function_events}
    assert "aten::convolution_backward" in called
    assert not called & {"aten::item", "aten::nonzero", "aten::lift_fresh"}


def step(encoder, x, threads):
    torch.set_num_threads(threads)
    encoder = copy.deepcopy(encoder)
    features = encoder(x, (0, 1))
    features.square().sum().backward()
    results = [features.detach(), *encoder.buffers(), *(parameter.grad for parameter in encoder.parameters())]
    return torch.cat([each.flatten() for each in results])


def test_repeats_bit_for_bit_and_threads_change_only_rounding():
    encoder, x = trained_looking(TINY), torch.randn(4, 1, 13, 18, 11)
    for threads in (1, 2, 7):
        assert torch.equal(step(encoder, x, threads), step(encoder, x, threads))
        assert error(step(encoder, x, threads), step(encoder, x, 1)) < 1e-5


@pytest.mark.parametrize("stages", [TINY, [(8, 8), (16, 16)], [(24, 8, 8), (8,)], [(8,), (8, 8)], [(8, 8)]])
def test_saving_memory_on_large_scans_changes_nothing(stages, monkeypatch):
    encoder, x = trained_looking(stages), torch.randn(4, 1, 13, 18, 11)
    expected = step(encoder, x, threads=2)
    monkeypatch.setattr(cpu, "LEND_BYTES", 0)
    assert torch.equal(step(encoder, x, threads=2), expected)


def test_a_score_does_not_depend_on_the_rest_of_the_batch():
    encoder, x = trained_looking(TINY).eval(), torch.randn(3, 1, 9, 10, 11)
    with torch.inference_mode():
        assert torch.equal(encoder(x, (1,)), torch.cat([encoder(scan[None], (1,)) for scan in x]))


def test_a_second_backward_pass_gives_the_same_gradients():
    encoder = trained_looking(TINY)
    loss = encoder(torch.randn(4, 1, 8, 8, 8), (0, 1)).square().sum()
    first, second = (
        torch.autograd.grad(loss, list(encoder.parameters()), retain_graph=True) for _ in range(2)
    )
    torch.testing.assert_close(first, second, rtol=1e-3, atol=1e-3)


def test_scans_get_a_gradient_when_they_ask():
    encoder, x = trained_looking(TINY).eval(), torch.randn(1, 1, 8, 9, 8, requires_grad=True)
    (found,) = torch.autograd.grad(encoder(x, (0,)).sum(), x)
    (expected,) = torch.autograd.grad(plain(TINY, encoder, 0)(x).sum(), x)
    assert error(found, expected) < 1e-4


def test_survives_pickling():
    encoder, x, file = trained_looking(TINY), torch.randn(2, 1, 8, 8, 8), io.BytesIO()
    torch.save(Encoder(TINY), file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    loaded.load_state_dict(encoder.state_dict())
    assert torch.equal(loaded(x, (0,)), encoder(x, (0,)))


@pytest.mark.parametrize(
    "shape", [(3, 1, 8, 8, 8), (0, 1, 8, 8, 8), (2, 2, 8, 8, 8), (2, 1, 8, 3, 8), (2, 1, 8, 8)]
)
def test_refuses_a_batch_of_the_wrong_shape(shape):
    with pytest.raises(ValueError, match="multiple of 2 and each axis at least 4"):
        Encoder(TINY)(torch.zeros(shape), (0, 1))


def test_sided_norm_is_two_batch_norms_with_shared_weights():
    norm, plains, x = SidedNorm(3), [nn.BatchNorm2d(3), nn.BatchNorm2d(3)], torch.randn(4, 3, 5, 6)
    x[2:] += 3
    for training in (True, False):
        expected = torch.cat(
            [each.train(training)(half) for each, half in zip(plains, x.chunk(2), strict=True)]
        )
        torch.testing.assert_close(norm.train(training)(x, (0, 1)), expected)
    norm.share_statistics()
    torch.testing.assert_close(norm(x, (1,)), plains[0](x))
    norm.reset_parameters()
    torch.testing.assert_close(norm.state_dict(), SidedNorm(3).state_dict())


@pytest.mark.parametrize("setup", ["stock", "expert-eager"])
def test_the_product_and_the_plain_baseline_train_alike(setup, monkeypatch):
    monkeypatch.setattr(baseline, "has_bfloat16", lambda device: False)
    shape, channels, device = (9, 12, 11), (4, 8), torch.device("cpu")
    architecture = Architecture("ADN", shape, channels=channels, attention=True, dropout=0)
    ours = Learner(Recipe(architecture), device, adaptation(0.5, 0.3))
    network = baseline.Network(shape, channels, dropout=0)
    network.load_state_dict(ours.network.state_dict() | ours.objective.state_dict())
    theirs = baseline.Learner(network, baseline.SETUPS[setup], device)
    before, labels = copy.deepcopy(network.state_dict()), torch.tensor([0, 1])
    for x in torch.randn(4, 4, 1, *shape):
        ours.step(batch(x, labels))
        theirs.step(x[:2], labels, x[2:], alpha=0.5, beta=0.3)
    for name, value in (ours.network.state_dict() | ours.objective.state_dict()).items():
        assert error(value - before[name], network.state_dict()[name] - before[name]) < 0.01, name
    for side in (0, 1):
        torch.testing.assert_close(ours.network.eval()(x, (side,)), network.eval()(x, bool(side)))


@pytest.mark.slow
def test_the_kernels_are_right_with_vectors_of_eight_lanes_too(tmp_path):
    """A processor with AVX-512 takes sixteen."""
    narrow = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        __file__,
        str(Path(__file__).with_name("test_background.py")),
    ]
    done = subprocess.run(command, env=os.environ | narrow, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
