"""Standardisation and principal components of more traces than fit in memory."""

from typing import NamedTuple, final

import numpy as np
import scipy.linalg
from threadpoolctl import threadpool_limits

from pscmia._arrays import Array
from pscmia._kernel import kernel
from pscmia._seeds import generator
from pscmia.sca._moments import moments
from pscmia.traces import Traces

# The iteration follows this many further directions, which makes the wanted ones converge sooner.
_SPARE_DIRECTIONS = 14
_WARM_UP_BLOCKS = 8


class Projection(NamedTuple):
    """A fitted scaler and PCA: z = basis' ((trace - mean) x factor), in single precision."""

    mean: Array
    factor: Array
    basis: Array

    def transform(self, traces: Traces) -> Array:
        """Return z for each trace. Nothing is refitted."""
        if traces.samples != len(self.mean):
            raise ValueError(f"traces have {traces.samples} samples, expected {len(self.mean)}")
        with threadpool_limits(1):
            return traces.gather(lambda block, _: self.scaled(block) @ self.basis, "Projecting")

    def scaled(self, block: Array) -> Array:
        """Return a block of traces, standardised."""
        scaled = np.empty(block.shape, np.float32)
        _standardise(block, self.mean, self.factor, scaled)
        return scaled


@final
class PrincipalComponents:
    """Fits a `projection` whose basis holds the leading eigenvectors of the correlation matrix.

    A pass over a few blocks gives a first basis. A pass over all multiplies that by the correlation
    matrix, without forming the matrix. The basis and the product span a block Krylov space. A last
    pass completes the traces' projections on that space, and those give the best components in it.

    >>> traces = Traces.from_array(np.random.default_rng(0).normal(size=(300, 40)))
    >>> PrincipalComponents(5, seed=0).fit_transform(traces).shape
    (300, 5)
    """

    def __init__(self, components: int, *, seed: int) -> None:
        self.components, self.seed = components, seed

    def fit_transform(self, traces: Traces) -> Array:
        """Fit on `traces`, and return their components (traces, components)."""
        _, (mean,), (variance,) = moments(traces, np.zeros(len(traces), np.int64), "Scaling")
        # A constant sample stays as it is, as in scikit-learn's `StandardScaler`.
        factor = np.where(variance > 0, variance, 1) ** -0.5
        directions = min(self.components + _SPARE_DIRECTIONS, traces.samples, len(traces))
        rng = generator(self.seed, "principal components")
        basis = rng.standard_normal((traces.samples, directions), np.float32)
        guess = Projection(mean.astype(np.float32), factor.astype(np.float32), basis)
        stride = -(-len(traces.blocks) // _WARM_UP_BLOCKS)
        _, product = _correlated(
            guess, Traces(traces.samples, traces.blocks[::stride]), "PCA, warm-up"
        )
        guess = guess._replace(basis=_orthonormal(product))
        known, product = _correlated(guess, traces, "PCA")
        further = _orthonormal(np.hstack([guess.basis, product]))[:, directions:]
        rest = guess._replace(basis=np.ascontiguousarray(further)).transform(traces)
        projections = np.hstack([known, rest], dtype=np.float64)
        with threadpool_limits(1):
            _, vectors = np.linalg.eigh(projections.T @ projections)
            leading = vectors[:, ::-1][:, : min(self.components, directions)]
            basis = np.hstack([guess.basis, further]) @ leading.astype(np.float32)
            self.projection = guess._replace(basis=basis)
            return np.asarray(projections @ leading, np.float32)


def _correlated(guess: Projection, traces: Traces, description: str) -> tuple[Array, Array]:
    """Return the traces' projections on the basis, and the correlation matrix times that basis."""

    def products(block: Array, _: slice) -> tuple[Array, Array]:
        scaled = guess.scaled(block)
        return (own := scaled @ guess.basis), scaled.T @ own

    projections, total = [], np.zeros_like(guess.basis)
    # A block a core beats a threaded BLAS, and gives the same sums on any number of cores.
    with threadpool_limits(1):
        for own, part in traces.map(products, description):
            projections.append(own)
            total += part
    return np.concatenate(projections), total


def _orthonormal(columns: Array) -> Array:
    with threadpool_limits(1):
        return np.ascontiguousarray(scipy.linalg.qr(columns, mode="economic")[0])


@kernel
def _standardise(block: Array, mean: Array, factor: Array, scaled: Array) -> None:
    for row in range(len(block)):
        for sample in range(len(mean)):
            scaled[row, sample] = (block[row, sample] - mean[sample]) * factor[sample]
