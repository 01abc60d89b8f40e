"""The choices that a search makes, in conditional scopes."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from keras_heads import backbones
from keras_heads.backbones.graph import trace
from keras_heads.backbones.taps import block_ends
from keras_heads.training.recipe import LOSSES, Recipe, loss_name


@dataclass(frozen=True)
class Space:
    """What to search. Give a field one value to fix it, or a list to choose from.

    Args:
        loss: Names, as in `Recipe`.
        alpha: Noisy softmax's α.
        lam, alternate: Radius-margin's λ, and whether the head is solved in turn.
        companions: `None`, `"auto"`, or tuples of layer names. By default the first two.
        companion_weight: Their α.
        scales: `None`, or tuples of scales for `backbones.multiscale`. By default `None` and
            `(0.5, 1, 2)` for a convolutional network that is trained from scratch.
        freeze: How many layers to freeze, or `"all"`. By default all of a backbone that is frozen
            already, else none; and for a pretrained one that is not, all, half and none.
        learning_rate: By default three rates that suit training from scratch, or fine-tuning.
        regularization: With everything frozen, the solved head's penalty, as in `Recipe`.
    """

    loss: Any = tuple(LOSSES)
    alpha: Any = (0.1, 0.02, 0.05, 0.2)
    lam: Any = (0.1, 0.3, 1.0, 3.0)
    alternate: Any = (True, False)
    companions: Any = ()
    companion_weight: Any = (0.1, 0.3, 1.0)
    scales: Any = ()
    freeze: Any = ()
    learning_rate: Any = ()
    regularization: Any = (1.0, 0.1, 0.3, 3.0, 10.0)

    @staticmethod
    def fixed_by(recipe: Recipe) -> dict[str, Any]:
        """Return the fields that fix whatever `recipe` sets to other than its default."""
        values, defaults = recipe.as_dict() | recipe.loss_options, Recipe().as_dict()
        names = (field.name for field in dataclasses.fields(Space))
        return {name: [values[name]] for name in names if values.get(name) != defaults.get(name)}

    def completed(self, backbone: keras.Model, pretrained: bool) -> Space:
        """Return the space with the defaults that suit `backbone`, and every field a list."""
        depth, graph = backbones.depth(backbone), trace(backbone)
        convolves = any(
            type(s.operation) is keras.layers.Conv2D and max(s.operation.kernel_size) > 1 for s in graph.steps
        )
        defaults: dict[str, list[Any]] = {
            "companions": [None, "auto"] if block_ends(graph) else [None],
            "scales": [None, (0.5, 1, 2)] if convolves and not pretrained else [None],
            "freeze": ["all"] if not backbone.trainable_weights else ["all", depth // 2, 0] if pretrained else [0],
            "learning_rate": [3e-5, 1e-5, 1e-4] if pretrained else [1e-3, 3e-3, 6e-3],
        }
        fields: dict[str, list[Any]] = {}
        for name, value in dataclasses.asdict(self).items():
            values = list(value) if isinstance(value, list | tuple | range | np.ndarray) else [value]
            one_tuple = {"scales": lambda v: np.isscalar(v), "companions": lambda v: isinstance(v, str) and v != "auto"}
            if values and name in one_tuple and all(map(one_tuple[name], values)):
                values = [tuple(values)]
            fields[name] = values or defaults.get(name, [])
            if not fields[name]:
                raise ValueError(f"`{name}` needs at least one value.")
        fields["loss"] = [loss_name(name) for name in fields["loss"]]
        fields["freeze"] = [depth if count == "all" else int(count) for count in fields["freeze"]]
        if not all(0 <= count <= depth for count in fields["freeze"]):
            raise ValueError(f"The backbone has {depth} layers to freeze. Received: freeze={self.freeze}")
        return Space(**fields)

    def sample(self, hp: Any, depth: int) -> dict[str, Any]:
        """Declare a completed space on KerasTuner's `hp`, and return the chosen fields of `Recipe`."""
        chosen: dict[str, Any] = {}
        options: dict[str, Any] = {}

        def choose(name: str, kind: Callable[[Any], Any] = float) -> Any:
            values = {kind(value): value for value in getattr(self, name)}
            value = hp.Choice(name, list(values))
            return values.get(value, value)  # a stored trial may hold a former default

        @contextlib.contextmanager
        def scope(parent: str, values: list[Any]) -> Iterator[bool]:
            # KerasTuner builds until it has seen every scope active, so none may be out of reach.
            with hp.conditional_scope(parent, values) if values else contextlib.nullcontext():
                yield bool(values) and hp.get(parent) in values

        chosen.update(loss=choose("loss", str), freeze=choose("freeze", int), scales=choose("scales", _text))
        training = [count for count in self.freeze if count < depth]
        with scope("loss", [name for name in self.loss if name == "noisy-softmax"]) as active:
            if active:
                options["alpha"] = choose("alpha")
        # On frozen features λ and the head's penalty are one choice, so only the penalty is searched.
        with scope(
            "loss", [n for n in self.loss if n == "radius-margin" and (training or len(self.lam) == 1)]
        ) as active:
            if active:
                options["lam"] = choose("lam")
                chosen["alternate"] = choose("alternate", bool) if training else True
        with scope("freeze", training) as active:
            if active:
                chosen.update(strategy="freeze", learning_rate=choose("learning_rate"))
                chosen["companions"] = choose("companions", _text)
                with scope("companions", [_text(value) for value in self.companions if value]) as tapped:
                    if tapped:
                        chosen["companion_weight"] = choose("companion_weight")
        with scope("freeze", [count for count in self.freeze if count == depth]) as active:
            if active:
                chosen.update(strategy="head", freeze=None, companions=None, regularization=choose("regularization"))
                if len(self.lam) > 1:
                    options.pop("lam", None)
                if len(self.learning_rate) == 1:
                    chosen["learning_rate"] = self.learning_rate[0]
        return {**chosen, "loss_options": options}


def _text(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value or "none")
