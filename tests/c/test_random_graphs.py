"""Random graphs with random kernels, under sanitizers: buffers, rings and copies in any combination."""

import os
import subprocess
from unittest import mock

import numpy as np
import pytest

from qexport.c import planner
from qexport.c.kernels import candidates
from qexport.engines import records
from qexport.ir import ops
from qexport.ir.window import Window
from tests.c.harness import assert_equal, hard_codes, write
from tests.support.programs import apply, conv, program, requantized, source

# Others are tried with GRAPH_SEEDS=100:600, say.
SEEDS = range(*map(int, os.environ.get("GRAPH_SEEDS", "0:24").split(":")))
RANGES = [
    (0, 1),
    (0, 15),
    (-8, 7),
    (0, 255),
    (-128, 127),
    (5, 9),
    (-3000, 3000),
    (0, 65535),
    (-(2**24), 2**24),
]
WEIGHTS = [[-1, 1], (-1, 1), (-2, 1), (-7, 7), (0, 3), (-31, 31), (-128, 127), (-500, 500), [0, 0, 0, 2]]
STRICT = "-std=c99 -pedantic -Wall -Wextra -Wshadow -Werror"
SANITIZED = f"gcc {STRICT} -fsanitize=address,undefined -fno-sanitize-recover=all"

DRIVER = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "c/net.c"
int main(void)
{
    static const size_t sizes[] = {%s, NET_ARENA_BYTES};
    enum { COUNT = sizeof sizes / sizeof *sizes };
    void *p[COUNT];
    for (int i = 0; i < COUNT; i++) p[i] = malloc(sizes[i]);
    for (int sample = 0; fread(p[0], sizes[0], 1, stdin) == 1; sample++) {
        memset(p[COUNT - 1], 0xa5 + sample, NET_ARENA_BYTES);
        net_run(%s);
        for (int i = 1; i < COUNT - 1; i++) fwrite(p[i], sizes[i], 1, stdout);
    }
    for (int i = 0; i < COUNT; i++) free(p[i]);
    return 0;
}
"""


class Grower:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        shape = self.number(1, 12), self.number(1, 12), self.pick([1, 3, 4, 8, 17])
        self.tensors = [source(shape, *self.pick(RANGES))]

    def number(self, low, high):
        return int(self.random.integers(low, high + 1))

    def pick(self, options):
        return options[self.number(0, len(options) - 1)]

    def window(self, x):
        if self.number(0, 2) == 0:
            return {"size": (3, 3), "pad_before": (1, 1), "pad_after": (1, 1)}
        axes = []
        for length in x.shape[:2]:
            size = self.pick([1, 1, 2, 3, 3, 5])
            before, after = self.number(0, size - 1), self.number(0, size - 1)
            if before + length + after < size:
                size = 1
            room = size > 1 and length >= 2 * size
            axes.append(
                (size, self.pick([1, 1, 2, 3]), self.number(1, 1 + room), before % size, after % size)
            )
        return dict(
            zip(
                ("size", "stride", "dilation", "pad_before", "pad_after"),
                zip(*axes, strict=True),
                strict=True,
            )
        )

    def convolution(self, x):
        groups = self.pick([1, 1, 1, x.channels, 2 - x.channels % 2])
        filters = groups * self.pick([1, 1, 2] if groups > 2 else [1, 4, 5, 9, 16])
        fill, seed = self.pick([0, 0, x.min, x.min - 1]), self.number(0, 99)
        y = conv(x, filters, self.pick(WEIGHTS), groups, fill, seed, **self.window(x))
        return self.narrowed(y) if y.bits > 24 or self.number(0, 4) else y

    def narrowed(self, x):
        return requantized(x, *self.pick(RANGES), ties_to_even=self.pick([True, False]))

    def pooling(self, x):
        window = Window(**(self.window(x) | {"dilation": (1, 1)}))
        return apply(self.pick([ops.MaxPool, ops.SumPool])(window), x)

    def residual(self, x):
        other = self.pick([t for t in self.tensors if t.shape == x.shape])
        branch = conv(x, x.channels, size=(3, 3), pad_before=(1, 1), pad_after=(1, 1))
        return self.narrowed(apply(ops.Add(self.random.integers(-3, 4, (2, x.channels))), branch, other))

    def rearrangement(self, x):
        positions, (rows, columns, channels) = ops.View.positions(x.shape), x.shape
        repeated = np.broadcast_to(positions[:, None], (rows, 2, columns, channels))
        return self.pick(
            [
                apply(ops.View.of(positions[::-1]), x),
                apply(ops.View.of(positions[rows // 2 :, ::2]), x),
                apply(ops.View.of(positions.transpose(1, 0, 2)), x),
                apply(ops.View.of(repeated, (2 * rows, columns, channels)), x),
                apply(ops.Reshape((columns, rows, channels)), x),
                apply(ops.Reshape((1, 1, x.size)), x) if x.size < 600 else x,
                apply(ops.Concat(self.number(0, 2)), x, x),
                apply(ops.Pad((self.number(0, 1), 1, 0), (0, 0, 1)), x),
            ]
        )

    def grow(self):
        kinds = [self.convolution] * 4 + [self.pooling, self.residual, self.rearrangement, self.narrowed]
        for _ in range(self.number(2, 7)):
            self.tensors.append(self.pick(kinds)(self.pick(self.tensors[-2:] + self.tensors[-1:])))
        return program(
            self.tensors[:1], [self.tensors[-1], self.pick(self.tensors[-3:])][: self.number(1, 2)]
        )

    def one_kernel(self, group, core):
        families = {}
        for kernel in candidates(group, core):
            families.setdefault(type(kernel), []).append(kernel)
        return [self.pick(self.pick(list(families.values())))]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph(seed, tmp_path):
    grower = Grower(seed)
    model, cpu = grower.grow(), grower.pick(["portable", "cortex-m0", "cortex-m4", "cortex-m55", "rv32"])
    with mock.patch.object(planner, "candidates", grower.one_kernel):
        section = write(model, tmp_path, cpu=cpu, constant_time=seed % 5 == 0)

    ports = zip(model.inputs + model.outputs, model.graph.inputs + model.graph.outputs, strict=True)
    sizes = [str(tensor.size * np.dtype(port.dtype).itemsize) for port, tensor in ports]
    arguments = [f"p[{i}]" for i in range(len(sizes) + 1)]
    (tmp_path / "main.c").write_text(DRIVER % (", ".join(sizes), ", ".join(arguments)))
    subprocess.run([*SANITIZED.split(), "main.c", "-o", "main"], cwd=tmp_path, check=True)
    codes = [batch[::4] for batch in hard_codes(model)]
    given = records.pack_inputs(model, codes)
    printed = subprocess.run([tmp_path / "main"], input=given, stdout=subprocess.PIPE, check=True).stdout
    assert_equal(records.unpack_outputs(model, printed), model, codes, section)
