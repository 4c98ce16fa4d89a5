"""An int8 graph's twin in Keras, in floats. KERAS_BACKEND chooses the back end: JAX by default."""

import os

os.environ.setdefault("KERAS_BACKEND", "jax")

import keras
from keras import layers

from pscmia.models import int8


def twin(graph, recipe):
    """Return the compiled model of a graph of filters, pools, additions and dense layers."""
    listed = [each for each in graph.layers[:-1] if not isinstance(each, int8.Softmax)]
    values = {"input": keras.Input(listed[0].source_shape)}
    for layer in listed:
        x = apply(layer, *(values[name] for name in layer.sources))
        x = values[layer.name] = layers.ReLU()(x) if layer.bounds[0] == 0 else x
    model = keras.Model(values["input"], x)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(recipe.learning_rate), loss)
    return model


def apply(layer, x, *more):
    if isinstance(layer, int8.FullyConnected):
        return layers.Dense(len(layer.weights))(layers.Flatten()(x))
    if isinstance(layer, int8.Add):
        return layers.Add()([x, *more])
    size, stride, gap, _ = layer.window
    is_padded = any(map(any, layer.window.margins(layer.source_shape, layer.shape)))
    padding = "same" if is_padded else "valid"
    if isinstance(layer, int8.Pool):
        pool = layers.AveragePooling2D if layer.average else layers.MaxPooling2D
        return pool(size, stride, padding)(x)
    if layer.weights.shape[3] == 1 < x.shape[3]:
        return layers.DepthwiseConv2D(size, stride, padding, dilation_rate=gap)(x)
    return layers.Conv2D(len(layer.weights), size, stride, padding, dilation_rate=gap)(x)


def train(model, inputs, labels, recipe):
    inputs = inputs.reshape(-1, *model.input_shape[1:])
    model.fit(inputs, labels, recipe.batch_size, recipe.epochs, verbose=0)
