"""Finding the weights that meet a flattened image, which PyTorch orders by channel and vbtensor by pixel.

Such weights have the right shape in the wrong order, so no other check would notice. A `Sequential` shows
what each layer is fed. A `forward` does not, so there sizes that could be an image's are an error.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import vbtensor as vb

from . import activations
from .attention import MultiheadAttention
from .basic import ChannelDropout, Dropout, Flatten, Identity, Linear, Sequential
from .batch_norm import BatchNorm
from .conv import Conv as _Conv, ConvTranspose
from .embedding import Embedding
from .norms import GroupNorm, InstanceNorm, LayerNorm, RMSNorm
from .pool import AdaptivePool, GlobalAvgPool2D, Pool
from .recurrent import Cell, Recurrent
from .resizing import Pad, Upsample

Image = tuple[int, int, int]  # an image within an array: the size of what is before it, channels, pixels
Conv = _Conv | ConvTranspose
_Norm = BatchNorm | LayerNorm | RMSNorm
_SAME_CHANNELS = Dropout, ChannelDropout, Identity, BatchNorm, LayerNorm, RMSNorm, Pad, Upsample
_MOST_COLOURS = 4


def channel_orders(
    who: str,
    modules: Mapping[str, vb.Module],
    loaded: Mapping[str, vb.Tensor],
    flattened: Mapping[str, int] | None,
    unflattened: Mapping[str, int] | None,
) -> dict[int, list[Image]]:
    """The images in each of the `loaded` tensors, by its id. An error if there may be others."""
    named: dict[str, Any] = {**loaded, **modules}
    fed = {id(layer): count for chain in _chains(modules) for layer, count in _fed(chain)}
    fed |= {id(layer): n for layer, n in _given(who, "flattened", flattened, named)}
    made = {id(layer): n for layer, n in _given(who, "unflattened", unflattened, named)}
    wanted = set(map(id, loaded.values()))
    asked = {name: x for name, x in named.items() if any(id(t) in wanted for t in _input_weights(x))}
    counts = {n for x in modules.values() if isinstance(x, Conv) for n in (x.in_channels, x.out_channels)}

    unsure = _may_take_images(modules, asked, fed) if flattened is None else {}
    flat_sizes = {_inputs(x): fed[id(x)] for x in asked.values() if fed.get(id(x), 1) > 1}
    for name, x in asked.items():
        owner = modules.get(name.rpartition(".")[0])
        is_own = isinstance(x, vb.Tensor) and not isinstance(owner, Linear | Conv | Cell | Embedding | _Norm)
        if id(x) not in fed and (is_own or isinstance(x, _Norm)):
            sides = [side for side in _input_weights(x)[0].shape if side > 1]
            if len(sides) > 1 and len(set(sides)) == 1 and sides[0] in counts:  # any other is misshapen
                unsure[name] = sides[0]
            elif len(sides) == 1 and sides[0] in flat_sizes and sides[0] not in counts:
                unsure[name] = flat_sizes[sides[0]]
    _require_sure(who, "flattened", "be fed a flattened image, or hold one", unsure)
    if unflattened is None:
        _require_sure(who, "unflattened", "make an image", _may_make_images(modules, asked, flat_sizes))

    images: dict[int, list[Image]] = {}
    for x in {id(x): x for x in named.values()}.values():
        if (count := fed.get(id(x), 1)) > 1:
            for tensor in _input_weights(x):
                images.setdefault(id(tensor), []).append((1, count, _inputs(x) // count))
        if (count := made.get(id(x), 1)) > 1:
            for tensor in (
                p
                for name, p in x.state_dict(keep_vars=True).items()
                if p.shape[-1] == x.out_features and (p.ndim > 1 or name != "weight_v")
            ):
                before = tensor.size // x.out_features
                images.setdefault(id(tensor), []).append((before, count, x.out_features // count))
    return images


def _input_weights(x: Any) -> list[vb.Tensor]:
    """The tensors of a layer that have a row for each of its inputs."""
    if isinstance(x, Recurrent):
        return [cell.weight_ih for cell in (x.cells[0], *x.reverse_cells[:1])]
    if isinstance(x, Linear | Cell):
        names = ["weight_ih"] if isinstance(x, Cell) else ["weight", "weight_orig", "weight_v"]
        return [weight for name in names if (weight := vars(x).get(name)) is not None]
    return (
        [*x.parameters(), *x.buffers()] if isinstance(x, _Norm) else [x] if isinstance(x, vb.Tensor) else []
    )


def _inputs(x: Any) -> int:
    weight = _input_weights(x)[0]
    return weight.shape[0] if isinstance(x, Linear | Cell | Recurrent) else weight.size


def _given(
    who: str, option: str, counts: Mapping[str, int] | None, named: Mapping[str, Any]
) -> Iterator[Any]:
    for name, count in (counts or {}).items():
        layer: Any = named.get(name)
        if not (_input_weights(layer) if option == "flattened" else isinstance(layer, Linear)):
            names = [name for name, module in named.items() if isinstance(module, Linear)]
            raise ValueError(f"{who}: {option} names {name!r}, but the Linear layers are {names}.")
        size = _inputs(layer) if option == "flattened" else layer.out_features
        if count < 1 or size % count:
            raise ValueError(f"{who}: the {size} features of {name!r} do not divide into {count} channels.")
        yield layer, count


def _require_sure(who: str, option: str, what: str, guesses: Mapping[str, int]) -> None:
    if guesses:
        raise ValueError(
            f"{who} changed nothing: {list(guesses)} may {what}, which PyTorch orders channel by "
            f"channel. Pass the channel count of each that does, perhaps {option}={guesses}, and 1 for the "
            "others or where PyTorch's model had the channels last too."
        )


def _chains(modules: Mapping[str, vb.Module]) -> list[list[Any]]:
    """The layers of each `Sequential` in the order in which they run, with inner ones opened."""

    def opened(layer: Any) -> list[Any]:
        runs_in_turn = isinstance(layer, Sequential) and type(layer).forward is Sequential.forward
        return [inner for item in layer for inner in opened(item)] if runs_in_turn else [layer]

    return [opened(module) for module in modules.values() if isinstance(module, Sequential)]


def _fed(chain: list[Any]) -> Iterator[tuple[Any, int]]:
    """The layers whose input is known, with its channels if it is a flattened image, or else 1."""
    channels, flat = 0, False  # 0 is unknown
    guessed = False  # from a norm alone, whose input may have been flattened before this chain
    for layer in chain:
        kind = type(layer)
        if kind in (Linear, BatchNorm, LayerNorm, RMSNorm) and channels and _input_weights(layer):
            size, is_plain = _inputs(layer), _input_weights(layer)[0].ndim == 1 + (kind is Linear)
            if flat and not size % channels and (size > channels or not guessed):
                yield layer, channels
            elif not flat and not guessed and is_plain:
                yield layer, 1
        if isinstance(layer, Conv):
            channels, flat, guessed = layer.out_channels, False, False
        elif kind in (Linear, GlobalAvgPool2D):
            channels, flat, guessed = 1, False, False
        elif kind is Flatten and (layer.start_axis, layer.end_axis) == (1, -1):
            flat = True
        elif kind in (BatchNorm, GroupNorm, InstanceNorm) and not flat:
            guessed |= not channels
            channels = layer.num_features if kind is BatchNorm else layer.num_channels
        elif not _keeps_channels(kind):
            channels, flat = 0, False


def _keeps_channels(kind: type) -> bool:
    """Only the library's own classes are known. A subclass may do anything."""
    if vars(activations).get(kind.__name__) is kind:
        return kind is not activations.GLU
    return kind in _SAME_CHANNELS or (
        issubclass(kind, Pool | AdaptivePool) and kind.__module__.startswith("vbtensor.")
    )


def _may_take_images(
    modules: Mapping[str, vb.Module], asked: Mapping[str, Any], fed: Mapping[int, int]
) -> dict[str, int]:
    """The layers with more inputs than a last convolution has channels, and no other source for them."""
    convs = [x for x in modules.values() if isinstance(x, Conv)]
    outputs = Counter(x.out_channels for x in convs)
    ends = sorted(set(outputs - Counter(x.in_channels for x in convs) or outputs) - {1})
    if not convs and any(isinstance(x, Pool | AdaptivePool) for x in modules.values()):
        ends = [3]  # the input's own, which nothing tells
    if not ends:
        return {}
    inner = {id(part) for x in modules.values() if isinstance(x, Recurrent) for part in x.children()}
    dense = [x for x in modules.values() if isinstance(x, Linear | Cell | Recurrent) and id(x) not in inner]
    widths = Counter(map(_outputs, dense))
    inner |= {id(p) for x in modules.values() if isinstance(x, MultiheadAttention) for p in x.children()}

    def follows_another(x: Any) -> bool:
        return widths[_inputs(x)] > (_outputs(x) == _inputs(x))

    def is_pooled(x: Any) -> bool:
        return [end for end in ends if not _inputs(x) % end] == [_inputs(x)]

    # Unless some layer is known to take the convolutions' output, any may.
    taken = any(fed.get(id(x), 1) > 1 or (is_pooled(x) and not follows_another(x)) for x in dense)
    unknown = set(map(id, dense)) - inner - set(fed)
    doubtful = {
        name: x
        for name, x in asked.items()
        if id(x) in unknown
        and _inputs(x) > ends[0]
        and not is_pooled(x)
        and not (taken and follows_another(x))
    }
    likeliest = {name: x for name, x in doubtful.items() if not follows_another(x)} or doubtful
    return {
        name: max((end for end in ends if not _inputs(x) % end), default=1) for name, x in likeliest.items()
    }


def _outputs(x: Linear | Cell | Recurrent) -> int:
    if isinstance(x, Linear):
        return x.out_features
    return x.hidden_size * (2 if isinstance(x, Recurrent) and x.bidirectional else 1)


def _may_make_images(
    modules: Mapping[str, vb.Module], asked: Mapping[str, Any], flat_sizes: Mapping[int, int]
) -> dict[str, int]:
    """The `Linear` layers whose output could be reshaped for a convolution, as in a decoder."""
    convs = [x for x in modules.values() if isinstance(x, Conv)]
    inputs, outputs = {x.in_channels for x in convs}, {x.out_channels for x in convs}
    starts = {x.in_channels for x in convs if isinstance(x, ConvTranspose)}
    starts |= {count for count in inputs - outputs if count > _MOST_COLOURS}
    following: dict[int, Any] = {}
    for chain in _chains(modules):
        weighted = [layer for layer in chain if isinstance(layer, Linear | Conv)]
        following |= zip(map(id, weighted), weighted[1:], strict=False)
    taken = {x.in_features for x in modules.values() if isinstance(x, Linear)}
    last = next((x for x in reversed(list(modules.values())) if isinstance(x, Linear | Conv)), None)
    found = {}
    for name, x in asked.items():
        if isinstance(x, Linear) and not isinstance(after := following.get(id(x)), Linear):
            size, counts = x.out_features, starts
            if after is not None:
                counts = {after.in_channels}
            elif flat_sizes.get(size) in inputs and size != x.in_features:  # an encoder's mirror image
                counts = {flat_sizes[size]}
            elif size in taken or (x is last and not any(isinstance(c, ConvTranspose) for c in convs)):
                continue
            if fitting := [count for count in counts if 1 < count < size and not size % count]:
                found[name] = max(fitting)
    return found
