"""Any functional or sequential model as one flat list of steps, through Keras's public API."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import keras

from keras_heads.types import Tensor


class Step(NamedTuple):
    """One call of a layer or a `keras.ops` function, with its symbolic inputs and outputs."""

    name: str
    operation: Any
    inputs: list[Tensor]
    outputs: list[Tensor]


@dataclass
class Graph:
    """A model with its nested models opened.

    Attributes:
        input, output: Symbolic tensors, in the model's own structure.
        steps: In an order in which they can run.
        aliases: For each nested model's name, the name of its last step.
    """

    input: Any
    output: Any
    steps: list[Step]
    aliases: dict[str, str]

    def tensor(self, name: str) -> Tensor:
        """Return the output of the layer or nested model called `name`."""
        outputs = {step.name: step.outputs[0] for step in self.steps}
        found = outputs.get(self.aliases.get(name, name))
        if found is None:
            names = list(outputs)
            shown = ", ".join(names if len(names) <= 24 else [*names[:12], "…", *names[-12:]])
            raise ValueError(f"The backbone has no layer called {name!r}; choose among {shown}.")
        return found

    def trunk(self) -> list[int]:
        """Return the positions of the steps whose output is all that later steps read."""
        last_use = {id(x): i for i, step in enumerate(self.steps) for x in step.inputs}
        last_use |= {id(x): len(self.steps) for x in keras.tree.flatten(self.output)}
        reach = max(last_use.get(id(x), 0) for x in keras.tree.flatten(self.input))
        positions = []
        for i, step in enumerate(self.steps):
            if reach <= i and len(step.outputs) == 1:
                positions.append(i)
            reach = max(reach, *(last_use.get(id(x), 0) for x in step.outputs))
        return positions

    def unused_name(self, name: str) -> str:
        """Return `name`, lengthened until no layer has it."""
        taken = {step.operation.name for step in self.steps}
        while name in taken:
            name += "_"
        return name


def nested_layers(model: keras.Model) -> Iterator[keras.Layer]:
    """Yield the layers of a model and of the models in it, without the inputs."""
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            yield from nested_layers(layer)
        elif not isinstance(layer, keras.layers.InputLayer):
            yield layer


def set_trainable(layer: keras.Layer, value: bool) -> None:
    """Set `trainable` on a layer and on all inside it.

    On TensorFlow, assigning the value that the outer layer already has does nothing.
    """
    layer.trainable = not value
    layer.trainable = value


def input_of(model: Any) -> Any:
    """Return a model's symbolic input, or say why it has none."""
    if not isinstance(model, keras.Model):
        raise ValueError(f"Expected a keras.Model; `backbones.load` makes one from a name. Received: {model!r}")
    if not getattr(model, "inputs", None):
        raise ValueError(
            f"The model {model.name!r} has no known input. Start a Sequential with `keras.Input(shape)`; "
            "wrap a subclassed model as `keras.Sequential([keras.Input(shape), model])`."
        )
    return model.inputs[0] if isinstance(model, keras.Sequential) else model.input


def trace(model: keras.Model, inputs: Any = None, replace: Callable[[Any], Any] = lambda op: op) -> Graph:
    """Call a model's layers again, on `inputs` or its own, each after passing it through `replace`."""
    own_input = input_of(model)
    graph = Graph(own_input if inputs is None else inputs, None, [], {})
    producers: dict[int, int] = {}
    namesakes = defaultdict(set)
    for layer in nested_layers(model):
        namesakes[layer.name].add(id(layer))

    def call(operation: Any, *args: Any, **kwargs: Any) -> Any:
        tensors = [x for x in keras.tree.flatten((args, kwargs)) if isinstance(x, keras.KerasTensor)]
        if (
            len(args) == 1
            and _is_plain(operation, tensors)
            and all(len(namesakes[layer.name]) == 1 for layer in nested_layers(operation))
        ):
            output = _replay(operation, args[0], call)
            graph.aliases[operation.name] = graph.steps[-1].name
            return output
        operation = replace(operation)
        output = operation(*args, **kwargs)
        name = operation.name
        if not isinstance(operation, keras.Layer):
            # A function's own name changes when the model is reloaded.
            source = max(producers.get(id(x), -1) for x in tensors)
            name = f"{graph.steps[source].name if source >= 0 else 'input'}_{type(operation).__name__.lower()}"
        outputs = keras.tree.flatten(output)
        producers.update((id(x), len(graph.steps)) for x in outputs)
        graph.steps.append(Step(name, operation, tensors, outputs))
        return output

    graph.output = _replay(model, graph.input, call)
    return graph


def own_graph(model: keras.Model) -> Graph:
    """Return the model's graph on the tensors that `layer.output` gives, wherever those join up.

    Grad-CAM and its like build models from `layer.output`, which is always a layer's first call.
    """
    graph = trace(model)
    own = {id(x): x for x in keras.tree.flatten(graph.input)}
    steps = []
    for step in graph.steps:
        inputs, outputs = keras.tree.flatten(step.operation.input), keras.tree.flatten(step.operation.output)
        if [id(x) for x in inputs] != [id(own[id(x)]) for x in step.inputs] or id(outputs[0]) in map(id, own.values()):
            return graph
        own.update(zip(map(id, step.outputs), outputs, strict=True))
        steps.append(step._replace(inputs=inputs, outputs=outputs))
    return Graph(graph.input, keras.tree.map_structure(lambda x: own[id(x)], graph.output), steps, graph.aliases)


def _is_plain(operation: Any, tensors: list[Tensor]) -> bool:
    """Tell whether `operation` is a model that does nothing but run its layers on `tensors`."""
    if not isinstance(operation, keras.Model) or not type(operation).call.__module__.startswith("keras."):
        return False
    if isinstance(operation, keras.Sequential):
        return len(tensors) == 1 and bool(operation.layers)
    return [x.ndim for x in getattr(operation, "inputs", ())] == [x.ndim for x in tensors]


class _Walked(Exception):
    pass


def _replay(model: keras.Model, inputs: Any, call: Callable[..., Any]) -> Any:
    if isinstance(model, keras.Sequential):
        for layer in model.layers:
            inputs = call(layer, inputs)
        return inputs
    # `clone_model` is the public way to walk a graph. The model that it would return is of no use
    # here, so a last layer catches the outputs and ends the walk.
    end = keras.layers.Identity(name="end_of_replay")
    caught = []

    def visit(operation: Any, *args: Any, **kwargs: Any) -> Any:
        if operation is not end:
            return call(operation, *args, **kwargs)
        caught.extend(args[0])
        raise _Walked

    whole = keras.Model(model.inputs, end(list(model.outputs)))
    tensors = keras.tree.pack_sequence_as(whole.input, keras.tree.flatten(inputs))
    with contextlib.suppress(_Walked):
        keras.models.clone_model(whole, tensors, lambda layer: layer, call_function=visit)
    output = keras.tree.pack_sequence_as(model.output, caught)
    return output[0] if isinstance(output, list | tuple) and len(output) == 1 else output
