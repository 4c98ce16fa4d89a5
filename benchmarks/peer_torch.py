"""The paper's networks in a plain PyTorch loop, in the same quantisation scheme as ours."""

import math
from functools import reduce
from itertools import pairwise

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from pscmia.models import int8


def straight_through(value, rounded):
    return value + (rounded - value).detach()


def quantised(weight, bits):
    with torch.no_grad():
        magnitude = weight.abs().mean()
        if bits == 2:
            rounded = (torch.floor(weight / magnitude).clamp(-2, 1) + 0.5) * magnitude
        else:
            rounded = torch.round(weight * (32 / magnitude)).clamp(-128, 127) * (magnitude / 32)
    return straight_through(weight, rounded)


class QuantisedLinear(nn.Linear):
    bits = 8

    def forward(self, x):
        x = x * torch.rsqrt((x * x).mean(dim=1, keepdim=True) + 1e-12)
        with torch.no_grad():
            step = x.abs().amax(dim=1, keepdim=True) / 127 + 1e-12
            rounded = torch.round(x / step) * step
        return functional.linear(straight_through(x, rounded), quantised(self.weight, self.bits))


class QuantisedConvolution(nn.Conv2d):
    def forward(self, x):
        return functional.conv2d(x, quantised(self.weight, 8), groups=self.groups)


def fully_connected(widths):
    layers = []
    for inputs, outputs in pairwise(widths):
        layers += [QuantisedLinear(inputs, outputs, bias=False), nn.ReLU()]
    return nn.Sequential(nn.Flatten(), *layers[:-1])


def convolutional(widths):
    def convolution(inputs):
        return QuantisedConvolution(inputs, 64, 3, groups=inputs, bias=False), nn.ReLU()

    dense = fully_connected(widths)
    dense[1].bits = 2
    pool = nn.MaxPool2d(2)
    return nn.Sequential(*convolution(1), *convolution(64), pool, *convolution(64), pool, dense)


class Twin(nn.Module):
    """An int8 graph of filters, pools, additions and dense layers, in floats."""

    def __init__(self, graph):
        super().__init__()
        self.listed = [e for e in graph.layers[:-1] if not isinstance(e, int8.Softmax)]
        self.parts = nn.ModuleList(map(self.part, self.listed))
        self.shape = np.roll(self.listed[0].source_shape, 1).tolist()
        self.to(memory_format=torch.channels_last)

    @staticmethod
    def part(layer):
        if isinstance(layer, int8.FullyConnected):
            return nn.Sequential(nn.Flatten(), nn.Linear(*layer.weights.shape[::-1]))
        if isinstance(layer, int8.Add):
            return nn.Identity()
        size, stride, gap, _ = layer.window
        if isinstance(layer, int8.Pool):
            return (nn.AvgPool2d if layer.average else nn.MaxPool2d)(size, stride)
        rows, columns = layer.window.margins(layer.source_shape, layer.shape)
        given, outputs = layer.source_shape[2], len(layer.weights)
        options = {"stride": stride, "dilation": gap, "groups": given // layer.weights.shape[3]}
        if rows[0] == rows[1] and columns[0] == columns[1]:
            return nn.Conv2d(given, outputs, size, padding=(rows[0], columns[0]), **options)
        return nn.Sequential(
            nn.ZeroPad2d(columns + rows), nn.Conv2d(given, outputs, size, **options)
        )

    def forward(self, x):
        values = {"input": x[:, 0].reshape(len(x), *self.shape)}
        for layer, part in zip(self.listed, self.parts, strict=True):
            x = part(reduce(torch.add, (values[name] for name in layer.sources)))
            x = values[layer.name] = x.relu() if layer.bounds[0] == 0 else x
        return x


NETWORKS = {"fc": fully_connected, "cnn": convolutional}


def train(network, inputs, labels, recipe):
    x, y = torch.tensor(inputs, dtype=torch.float32)[:, None], torch.tensor(labels)
    optimiser = torch.optim.Adam(network.parameters(), recipe.learning_rate)
    steps = recipe.epochs * math.ceil(len(x) / recipe.batch_size)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in range(recipe.epochs):
        for rows in torch.randperm(len(x)).split(recipe.batch_size):
            optimiser.zero_grad()
            functional.cross_entropy(network(x[rows]), y[rows]).backward()
            optimiser.step()
            schedule.step()
    return network
