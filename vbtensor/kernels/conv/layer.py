"""The shapes of one convolution, and the rules by which the table in `table.py` chooses its form."""

import math
from typing import NamedTuple

from ..dense import is_worth_packing
from ..windows import Geometry, Shape, span

# Below one vector of channels, copying patches pixel by pixel is slower than transposing the image.
FEW_CHANNELS = 8

_FEWEST_PRODUCTS = 2**20  # a smaller layer would never win back a tuned form's compile time
_MOST_TAPS = 49  # a tuned form has code for every tap
_TILES = {(3, 3): (2, 4, 5), (5, 5): (2, 4)}  # by filter size; larger tiles would round too much
_CHUNK = 256  # pixels, as in native/conv.h


class Plan(NamedTuple):
    family: str  # of XLA forms
    tile: int  # or block
    scratch: int  # the values that one image needs


class Layer(NamedTuple):
    """The shapes of the images and the filters, and how these move."""

    x: Shape
    filters: Shape
    geometry: Geometry

    @property
    def y(self) -> Shape:
        stride, padding, dilation, *_ = self.geometry
        room = [self.x[i + 1] + sum(padding[i]) - span(self.filters[i], dilation[i]) for i in (0, 1)]
        return self.x[0], room[0] // stride[0] + 1, room[1] // stride[1] + 1, self.filters[3]

    @property
    def plan(self) -> Plan:
        (rows, columns, inputs, outputs), (n, height, width, _), geometry = (
            self.filters,
            self.y,
            self.geometry,
        )
        least = n * height * width * math.prod(self.filters)
        if least < _FEWEST_PRODUCTS or rows * columns > _MOST_TAPS:
            return Plan("xla", 0, 0)
        if geometry.groups == self.x[3] == outputs:
            return Plan("depthwise", 0, 0)
        patches = height * width * rows * columns * self.x[3]
        best = Plan("patches" if geometry.groups == 1 else "grouped", 0, patches)
        if self._is_dense():
            if inputs < FEW_CHANNELS and columns > 1 and width >= 8:
                return Plan("blocks", 4 if outputs < 32 else 2, patches)
            for tile in _TILES.get((rows, columns), ()):
                cells, tiles = (tile + rows - 1) ** 2, -(-height // tile) * -(-width // tile)
                # In a matmul's products, a transformed value costs about 24 and a transformed weight 64.
                work = n * tiles * (inputs * outputs + 24 * (inputs + outputs)) + 64 * inputs * outputs
                if cells * work < least:
                    least, best = cells * work, Plan("winograd", tile, cells * tiles * (inputs + outputs))
        return best

    def _is_dense(self) -> bool:
        return self.geometry.groups == 1 and self.geometry.stride == self.geometry.dilation == (1, 1)

    def is_strided(self) -> bool:
        return self.geometry.stride != (1, 1)

    def has_one_channel(self) -> bool:
        return self.filters[2] == 1 and math.prod(self.filters[:2]) <= 25

    def has_wide_blocks(self) -> bool:
        return self.plan.tile == 4 and self.filters[2] > 1

    def prefers_matmul(self) -> bool:
        """XLA's form keeps up on thin layers. It is far slower on an image no larger than the filter."""
        rows, columns, inputs, _ = self.filters
        return rows * columns == 1 or inputs >= 128 or self.x[1] * self.x[2] <= rows * columns

    def suits_cpp_winograd(self) -> bool:
        """Half-full tiles, and enough of them to repay transforming the filters."""
        (rows, columns, inputs, outputs), (n, height, width, _) = self.filters, self.y
        tiles = -(-height // 4) * -(-width // 4)
        return (
            (rows, columns) == (3, 3)
            and self._is_dense()
            and 8 * tiles <= height * width
            and n * tiles >= (8 if inputs * outputs > 128**2 else 16)
            and min(inputs, outputs) >= FEW_CHANNELS
            and max(inputs, outputs) >= 16
        )

    def is_a_product(self) -> bool:
        pointwise = self.filters[:2] == (1, 1) and self._is_dense() and self.x[:3] == self.y[:3]
        padded = any(map(any, self.geometry.padding))
        return pointwise and not padded and is_worth_packing(math.prod(self.x[:3]), *self.filters[2:])

    def has_few_outputs(self) -> bool:
        """As a decoder's last layer has. They would leave most lanes of a vector idle."""
        _, columns, inputs, outputs = self.filters
        is_large = self.plan.family != "xla" and self.geometry.groups == 1
        return is_large and not self.is_strided() and 1 < columns <= 16 and outputs <= 4 and inputs >= 16

    def is_one_wide_product(self) -> bool:
        """In bfloat16 the patches are packed, which takes a few vectors of channels to repay."""
        return self.geometry.groups == 1 and self.filters[3] >= 32 and not 4 < self.filters[2] < 32

    def suits_cpp_groups(self) -> bool:
        """Groups so narrow that a copy for each member is cheap."""
        members = self.filters[2], self.filters[3] // self.geometry.groups
        work = math.prod(self.y[:3]) * math.prod(self.filters)
        narrow = self.geometry.groups > 1 and min(members) < FEW_CHANNELS and max(members) <= 32
        return narrow and work >= 2**16 and not self._is_scattered()

    def _is_scattered(self) -> bool:
        """A chunk is copied with all the cells that a stride or a dilation skips."""
        (_, height, width, _), (stride, _, dilation, *_) = self.y, self.geometry
        chunk = min(height, max(_CHUNK // width, 1)), min(width, _CHUNK)
        copied = (span(chunk[i], stride[i]) + span(self.filters[i], dilation[i]) - 1 for i in (0, 1))
        return math.prod(copied) > 8 * math.prod(chunk) * math.prod(self.filters[:2])

    def suits_cpp_direct(self) -> bool:
        """Winograd in XLA wins on a wide layer with enough tiles to repay transforming the filters."""
        n, height, width, _ = self.y
        many = n * -(-height // 4) * -(-width // 4) >= 32
        is_beaten = self.plan.family == "winograd" and min(self.filters[2:]) >= 64 and many
        groups = self.geometry.groups
        is_narrow = groups > 1 and min(self.filters[2], self.filters[3] // groups) < FEW_CHANNELS
        return not (is_narrow or is_beaten or self._is_scattered())

    def suits_cpp_patches(self) -> bool:
        """For the input gradient. As a correlation it would be mostly padding, or leave most lanes idle."""
        (*_, inputs, outputs), (_, height, width, _) = self.filters, self.y
        shrinks = math.prod(self.x[1:3]) > 4 * height * width * math.prod(self.geometry.stride)
        is_thin = self.geometry.groups == 1 and inputs <= FEW_CHANNELS <= outputs
        return shrinks or is_thin
