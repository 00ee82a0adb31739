"""A user's network on the CPU kernels gives what it gives by itself."""

import copy
import random

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from ad2a.models.plain_module import PlainModule
from ad2a.models.sfcn import SFCN

SHAPE = (13, 14, 17)


def block(inputs, width, *after, bias=True, **options):
    return nn.Sequential(
        nn.Conv3d(inputs, width, 3, padding=1, bias=bias), nn.BatchNorm3d(width, **options), *after
    )


def nested():
    first = block(1, 5, nn.ReLU(inplace=True))
    return nn.Sequential(
        first,
        block(5, 16, nn.ReLU(), nn.MaxPool3d(2), bias=False),
        block(16, 8, nn.MaxPool3d(2, 2), nn.ReLU()),
    )


def frozen():
    network = nested()
    network[0].requires_grad_(False)
    network[2][1].eval()
    return network


class Written(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.top = block(1, 4), block(4, 4), nn.Linear(4 * 6 * 7 * 8, 3)

    def forward(self, x):
        x = self.second(F.max_pool3d(F.relu(self.first(x)), 2)).relu()
        return self.top(F.dropout(x.view(x.size(0), -1), 0.3, self.training))


class Residual(Written):
    def forward(self, x):
        x = self.first(x).relu()
        x = x + self.second(x).relu()
        return x.mean((2, 3, 4))


class SkipsAtRandom(Written):
    def forward(self, x):
        x = self.first(x).relu()
        return self.second(x) if random.random() < 0.5 else x


class Counts(Written):
    steps = 0

    def forward(self, x):
        self.steps += 1
        return self.first(x).relu() * self.steps


class CountsInABuffer(Written):
    def __init__(self):
        super().__init__()
        self.register_buffer("steps", torch.zeros(()))

    def forward(self, x):
        return self.first(x).relu() * self.steps.add_(1).clone()


class Branches(Written):
    def forward(self, x):
        x = self.first(x).relu()
        return x if x.mean() > 0 else -x


class AsksForTheType(Written):
    def forward(self, x):
        x = self.first(x).relu()
        return 2 * x if isinstance(x, torch.Tensor) else x


def hooked():
    network = nested()
    network[0][0].register_full_backward_pre_hook(lambda _, gradients: (2 * gradients[0],))
    return network


NETWORKS = {
    nested: 3,
    frozen: 3,
    Written: 2,
    Residual: 1,
    CountsInABuffer: 1,
    lambda: nn.Sequential(block(1, 4, nn.ReLU(), nn.MaxPool3d(2, ceil_mode=True)), block(4, 4, nn.ReLU())): 1,
    lambda: nn.Sequential(block(1, 4, nn.ReLU(), nn.MaxPool3d(2, 1))): 1,
    lambda: nn.Sequential(block(1, 4, nn.ReLU()), block(4, 4, nn.ReLU(), momentum=0.5)): 1,
    lambda: block(1, 4, nn.LeakyReLU()): 0,
    SkipsAtRandom: 0,
    Counts: 0,
    Branches: 0,
    AsksForTheType: 0,
    hooked: 0,
}


def pair(build):
    torch.manual_seed(0)
    module = build()
    with torch.no_grad():
        for name, own in [*module.named_parameters(), *module.named_buffers()]:
            if own.ndim == 1:
                own.copy_(torch.rand_like(own) + 0.5 if "var" in name else torch.randn_like(own))
    reference = PlainModule(copy.deepcopy(module), SHAPE)
    reference.stack_for = lambda _: None
    scans = torch.randn(4, 1, *SHAPE)
    scans[:, :, :5] = 0
    return PlainModule(module, SHAPE), reference, scans


def assert_alike(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=2e-4)


def gradients(plain):
    return [own.grad for own in plain.module.parameters()]


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize(("build", "blocks"), NETWORKS.items())
def test_outputs_gradients_and_statistics_are_those_of_the_module_itself(build, blocks):
    *both, scans = pair(build)
    for step, training in enumerate([True, True, True, False]):
        outputs = []
        for plain in both:
            torch.manual_seed(step)
            random.seed(step)
            plain.module.train(training).zero_grad()
            plain.keep_frozen()
            outputs.append(plain(scans + step * (scans != 0), (0, 1)))
            outputs[-1].square().mean().backward()
        assert_alike(outputs[:1], outputs[1:])
        assert_alike(*map(gradients, both))
        assert_alike(*(plain.module.buffers() for plain in both))
        stack = both[0].stack_for(scans)
        assert len(stack.blocks if stack else ()) == blocks
    if stack:  # and it runs, as an error in it would hand over to the module
        assert stack(scans).shape == outputs[0].shape


@pytest.mark.parametrize("build", [nested, frozen])
def test_a_loss_may_take_gradients_itself(build):
    *both, scans = pair(build)
    for plain in both:
        weights = [own for own in plain.module.parameters() if own.requires_grad]
        loss = plain(scans, (0, 1)).square().mean()
        torch.autograd.grad(loss, weights, retain_graph=True)
        slopes = torch.autograd.grad(loss, weights, create_graph=True)
        (loss + sum(own.square().sum() for own in slopes)).backward()
    assert_alike(*map(gradients, both))


@pytest.mark.parametrize(("shape", "blocks"), [(SHAPE, 2), ((3, 20, 20), 0)])
def test_sfcn_gives_the_same_with_its_first_blocks_on_the_kernels(shape, blocks):
    torch.manual_seed(0)
    ours, scans = SFCN(shape), torch.randn(4, 1, *shape)
    reference = copy.deepcopy(ours)
    reference.quick = []
    assert len(ours.quick) == blocks
    for training in (True, False):
        outputs = [own.train(training)(scans, (0, 1)) for own in (ours, reference)]
        sum(outputs).square().mean().backward()
        assert_alike(outputs[:1], outputs[1:])
        assert_alike(*([own.grad for own in each.parameters()] for each in (ours, reference)))
        assert_alike(ours.buffers(), reference.buffers())
