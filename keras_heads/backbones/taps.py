"""Which hidden layers to read when the user says "auto"."""

import itertools
from collections.abc import Sequence
from typing import Any

import keras

from keras_heads.backbones.graph import Graph, Step, trace
from keras_heads.layers.pool_features import pooled_width

Taps = str | Sequence[str] | None

FUSED_WIDTH = 3072  # wider gained nothing on validation data, and the head's solve grows with it
PROBE_SIDE = 256
PASSIVE = (keras.layers.Dropout, keras.layers.GaussianNoise, keras.layers.ZeroPadding2D)


def has_kernel(layer: object) -> bool:
    """Tell whether a step learns a mixing of its inputs, as opposed to a scale or a shift."""
    return isinstance(layer, keras.Layer) and any(len(weight.shape) > 1 for weight in layer.weights)


def block_ends(graph: Graph) -> list[Step]:
    """Return the last step of each block but the final one. A block ends where all paths meet."""
    ends: list[Step] = []
    candidate, start = None, 0
    for position in graph.trunk():
        step = graph.steps[position]
        learns = any(has_kernel(s.operation) for s in graph.steps[start : position + 1])
        if learns and candidate is not None:
            ends.append(candidate)
        if learns or (candidate is not None and not isinstance(step.operation, PASSIVE)):
            candidate = step
        start = position + 1
    return ends


def fuse_taps(graph: Graph, taps: Taps) -> list[str]:
    """Resolve `fuse`. "auto" is every block, or every second, third… where all would be too wide."""
    if not _is_auto(taps):
        return _checked(graph, taps)
    blocks = block_ends(graph)[::-1]
    budget = max(FUSED_WIDTH, 2 * pooled_width(graph.output.shape))
    for stride in range(1, len(blocks) + 1):
        if sum(pooled_width(step.outputs[0].shape) for step in blocks[::stride]) <= budget:
            return [step.name for step in blocks[::stride]][::-1]
    return []


def companion_taps(model: keras.Model, graph: Graph, taps: Taps) -> list[str]:
    """Resolve `companions`. "auto" is the last layer at each resolution, or else up to three blocks."""
    if not _is_auto(taps):
        return _checked(graph, taps)
    shape: Any = getattr(graph.input, "shape", ())
    if len(shape) == 4 and None in shape[1:3]:
        graph = trace(model, keras.Input((PROBE_SIDE, PROBE_SIDE, shape[3])))
    names = _resolution_ends(graph)
    if not names:
        blocks = [step.name for step in block_ends(graph)]
        stride = max(1, (len(blocks) + 1) // 4)
        names = blocks[stride - 1 :: stride][:3]
    if not names:
        raise ValueError("The backbone has no hidden layer for a companion; pass `companions=None`.")
    return names


def _resolution_ends(graph: Graph) -> list[str]:
    ends: dict[int, str] = {}
    level, area, learned = 0, None, False
    for before, position in itertools.pairwise([-1, *graph.trunk()]):
        step = graph.steps[position]
        output = step.outputs[0]
        if output.ndim != 4 or None in output.shape[1:]:
            continue
        # A "valid" convolution trims the map a little, which is not a new resolution.
        new_area = output.shape[1] * output.shape[2]
        if area is not None and new_area * 1.5**2 <= area:
            level, learned = level + 1, False
        area = new_area
        learned = learned or any(has_kernel(s.operation) for s in graph.steps[before + 1 : position + 1])
        if output is graph.output:
            ends.pop(level, None)
        elif learned and not isinstance(step.operation, PASSIVE):
            ends[level] = step.name
    return list(ends.values())


def _is_auto(taps: Taps) -> bool:
    return isinstance(taps, str) and taps == "auto"


def _checked(graph: Graph, taps: Taps) -> list[str]:
    if taps is not None and not isinstance(taps, str | list | tuple):
        raise ValueError(f'Expected None, "auto" or layer names. Received: {taps!r}')
    names = [taps] if isinstance(taps, str) else list(taps or ())
    if len(set(names)) < len(names):
        raise ValueError(f"Name each layer once. Received: {names}")
    for name in names:
        graph.tensor(name)
    return names
