"""A model that came trained: its inputs, its classes, and whether the two fit it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import scipy

from pscmia._arrays import Array
from pscmia._errors import InputError
from pscmia.data import (
    TARGET,
    Dataset,
    Partition,
    Reading,
    full_scale,
    load_dataset,
    picture_size,
    reshaped,
)
from pscmia.importers import load_model
from pscmia.models import Argmax, Graph, int8, predicted_labels, with_input_scale
from pscmia.pipeline._settings import Settings

_BLOCK = 2048
_CHECKED_RECORDS = 2000
# Cohen's kappa: 0 for a model that guesses, and 1 for one that is always right.
_NEAR_CHANCE = 0.1
# Another order of the classes must gain so much accuracy to be proposed.
_CLEAR_GAIN = 0.1


def load_classifier(path: Path) -> Graph:
    """Return the model. A single raw output gets the logistic that gives it a fixed threshold."""
    graph = load_model(path)
    if not graph.weighted:
        raise InputError(f"{path} has no layer with weights, so it learned nothing")
    name, scale = graph.scores
    if math.prod(graph.shapes()[graph.logits]) > 1:
        return graph
    last = next(layer for layer in graph.layers if layer.name == graph.logits)
    if isinstance(last, int8.Logistic):
        return graph
    if scale is None or name != graph.logits:
        raise InputError(f"{path} has one output, which tells no two classes apart")
    ends = (scale,), int8.PROBABILITY, int8.UNBOUNDED
    logistic = int8.Logistic("logistic", (name,), (1, 1), (1, 1), *ends)
    return replace(graph, layers=(*graph.layers[:-1], logistic, Argmax("argmax", ("logistic",))))


def handed_in(path: Path, earlier: Mapping[str, Graph]) -> Graph:
    """Return a shadow that the user trained, made to take the target's inputs."""
    graph, target = load_classifier(path), earlier[TARGET]
    if _outline(graph) != _outline(target):
        raise InputError(
            f"{path} has other layers than the target; train and convert it in the same way"
        )
    for name, other in earlier.items():
        if all(map(np.array_equal, _weights(graph), _weights(other))):
            raise InputError(
                f"{path} has the weights of {name}; train each shadow on its own split"
            )
    return with_input_scale(graph, target.input_scale) if target.input_scale else graph


def _weights(graph: Graph) -> list[Array]:
    return [layer.weights for layer in graph.weighted]


def _outline(graph: Graph) -> object:
    kinds = [(type(layer), getattr(layer, "bits", 0)) for layer in graph.layers]
    return kinds, list(graph.shapes().values()), [each.shape for each in _weights(graph)]


def given_inputs(settings: Settings, reading: Reading, graph: Graph) -> Dataset:
    """Return the data as the model takes them, with its classes in the order of its outputs."""
    shape = graph.input_shape
    data = load_dataset(settings.data, reading._replace(size=picture_size(shape)))
    is_scaled = settings.scale is not None or settings.offset is not None
    if not is_scaled and (data.names or (data.x.dtype.kind != "f" and data.x.dtype != np.int8)):
        raise InputError(
            f"the data are {'pictures' if data.names else data.x.dtype}, so it is unknown what the "
            "model was trained on; give --scale and --offset, for data x scale + offset "
            "(--scale 0.00392157 brings bytes between 0 and 1)"
        )

    def codes(block: Array) -> Array:
        # Grey 16 x 16 images are part of BitNetMCU's scheme.
        block = reshaped(block, shape, resize=bool(data.names) or graph.input_scale is None)
        if block.dtype == np.int8 and not is_scaled:
            return block
        values = block * np.float64(settings.scale or 1) + (settings.offset or 0)
        return graph.input_scale.codes(values) if graph.input_scale else full_scale(values)

    try:
        x = np.concatenate(
            [codes(data.x[at : at + _BLOCK]) for at in range(0, len(data.x), _BLOCK)]
        )
    except InputError:
        raise InputError(
            f"a record has the shape {data.x.shape[1:]}, and the model takes {shape}; prepare the "
            "data as for training, and leave out other columns with --ignore"
        ) from None
    return replace(data, x=x).in_order(_classes(settings, data, graph.classes))


def _classes(settings: Settings, data: Dataset, outputs: int) -> tuple[str, ...]:
    numbers = tuple(map(str, range(outputs)))
    classes = settings.classes or data.classes
    if not settings.classes and len(classes) < outputs and set(classes) <= set(numbers):
        return numbers
    if len(classes) != outputs:
        raise InputError(
            f"the model tells {outputs} classes apart, and the "
            f"{'settings name' if settings.classes else 'data have'} {len(classes)}; list one "
            "for each output, in order, in the setting classes"
        )
    return classes


def check_split(
    path: Path, graph: Graph, data: Dataset, own: Partition, shadows: Sequence[Partition]
) -> None:
    """Refuse a shadow that clearly knows another's members better than its own."""

    def accuracy(partition: Partition) -> float:
        rows = partition.records[partition.member]
        return float((predicted_labels(graph, data.x[rows]) == data.labels[rows]).mean())

    found = {each.model: accuracy(each) for each in shadows}
    best = max(found, key=found.__getitem__)
    # Over three standard errors of the difference, whatever the accuracies are.
    if found[best] - found[own.model] > 3 / math.sqrt(len(own.member)):
        raise InputError(
            f"{path} fits the split of {best}, and is given as {own.model}; give the files "
            "in the order of their splits"
        )


def check_learned(path: Path, graph: Graph, data: Dataset, members: Array) -> None:
    """Refuse a model that does not know its own training records."""
    rows, count = members[:: math.ceil(len(members) / _CHECKED_RECORDS)], len(data.classes)
    table = np.zeros((count, count))
    np.add.at(table, (predicted_labels(graph, data.x[rows]), data.labels[rows]), 1 / len(rows))
    accuracy, chance = np.trace(table), table.sum(axis=0) @ table.sum(axis=1)
    outputs, labels = scipy.optimize.linear_sum_assignment(
        table + 1e-9 * np.eye(count), maximize=True
    )
    best = table[outputs, labels].sum()
    is_guessing = accuracy - chance <= _NEAR_CHANCE * (1 - chance)
    if best - accuracy > _CLEAR_GAIN and best - table.sum(axis=0).max() > 0.3 * (1 - chance):
        order = ", ".join(data.classes[label] for label in labels[:30])
        raise InputError(
            f"{path} is right on {accuracy:.0%} of its own members, and would be on {best:.0%} "
            f"with its classes in the order {order}; give the order in the setting classes, and "
            "check the data's scale and offset"
        )
    if is_guessing:
        raise InputError(
            f"{path} is right on {accuracy:.0%} of its own members, near chance ({chance:.0%}); "
            "the likely causes are data that are not scaled as in training (--scale, --offset), "
            "classes in another order (the setting classes), or a list of members from other data"
        )
