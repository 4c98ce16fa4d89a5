from dataclasses import replace

import jax
import numpy as np
import pytest
from helpers import paper_cnn, paper_fc, random_inputs

from pscmia.data import load_dataset, model_inputs
from pscmia.models import ARCHITECTURES, Graph, Recipe, float_logits, integer_logits, recipe_for
from pscmia.models._reference import _rescale
from pscmia.models.training import train
from pscmia.models.training._bitnet import _layer_specs, _xla_chain
from pscmia.models.training._convolution import chain_backward, chain_forward
from pscmia.models.training._descent import epoch_batches


@pytest.mark.parametrize(
    ("sums", "expected"),
    [
        ([127, 3, -5], [127, 3, 0]),
        ([128, 3, -5], [64, 2, 0]),
        ([255, 253, 1], [127, 127, 1]),
        ([1000, 500, 3], [125, 63, 0]),
        ([-9, -1000, -3], [0, 0, 0]),
    ],
)
def test_rescaling_follows_bitnetmcu(sums, expected):
    assert _rescale(np.array([sums], np.int32)).tolist() == [expected]


def test_the_papers_network_has_43328_weights():
    assert sum(layer.weights.size for layer in paper_fc().weighted) == 43_328


def test_a_graph_survives_its_file():
    graph = paper_cnn()
    graph = replace(graph, layers=(replace(graph.layers[0], scale=0.25), *graph.layers[1:]))
    again, inputs = Graph.from_arrays(graph.to_arrays()), random_inputs(graph, 5)
    np.testing.assert_array_equal(integer_logits(again, inputs), integer_logits(graph, inputs))
    assert again.layers[0].scale == 0.25


@pytest.mark.parametrize("records", [7, 125, 251, 2000])
def test_every_epoch_trains_on_every_member(records):
    epochs = epoch_batches(records, Recipe(epochs=3), np.random.default_rng(0)).reshape(3, -1)
    assert all(set(epoch) == set(range(records)) for epoch in epochs.tolist())


def test_the_convolution_kernels_equal_what_a_gpu_runs_and_its_gradients():
    rng = np.random.default_rng(0)
    is_pool = np.array([False, False, True, False, True])
    filters = np.float32(rng.normal(0.1, 1, (5, 6, 9)) * ~is_pool[:, None, None])
    images = np.float32(rng.normal(size=(37, 16, 16)))
    images[:, :9] = 0.5  # A flat background gives ties in the pools.

    def expected(filters):
        return _xla_chain(_layer_specs(paper_cnn())[:5], filters, images)

    features, pull_back = jax.vjp(expected, filters)
    gradient = np.float32(rng.normal(size=features.shape))
    np.testing.assert_allclose(chain_forward(is_pool, filters, images), features, atol=1e-3)
    np.testing.assert_allclose(
        chain_backward(is_pool, filters, images, gradient),
        pull_back(gradient)[0],
        rtol=1e-3,
        atol=0.01,
    )


def test_a_data_sets_recipe_gives_way_to_what_the_user_sets():
    assert recipe_for("cifar10", "fc", Recipe()).epochs == 22
    assert recipe_for("mnist", "cnn", Recipe(epochs=60)) == Recipe(epochs=60, learning_rate=3e-3)
    assert recipe_for(None, "cnn", Recipe()) == Recipe()


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_training_learns_the_digits_and_the_integers_follow_the_floats(arch):
    digits = load_dataset("digits")
    inputs, labels = model_inputs(digits.x), digits.labels
    blank = ARCHITECTURES[arch]((16, 16), (128, 64, 32), 10)
    graph, again, other = (
        train(blank, inputs[::5], labels[::5], Recipe(epochs=20, learning_rate=3e-3), seed=seed)
        for seed in (0, 0, 1)
    )
    predicted = integer_logits(graph, inputs).argmax(axis=1)
    assert (predicted == labels)[::5].mean() > 0.99
    assert (predicted == labels)[1::5].mean() > 0.88
    assert (float_logits(graph, inputs).argmax(axis=1) == predicted).mean() > 0.99
    assert all(set(e.weights.flat) == {-3, -1, 1, 3} for e in graph.weighted if e.bits == 2)
    assert np.array_equal(graph.layers[0].weights, again.layers[0].weights)
    assert not np.array_equal(graph.layers[0].weights, other.layers[0].weights)
