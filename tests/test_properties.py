"""Seeded property tests of the metrics and the store, and limits on what unpacks."""

import gzip
import tarfile

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from sklearn.metrics import roc_auc_score, roc_curve

from pscmia import InputError
from pscmia.data import load_dataset
from pscmia.evaluation import Sample
from pscmia.traces import TraceStore

seeded = settings(derandomize=True, deadline=None, max_examples=30, database=None)


@seeded
@given(
    st.lists(st.tuples(st.integers(-9, 9), st.integers(-9, 9)), min_size=2, max_size=150),
    st.booleans(),
)
def test_metrics_are_scikit_learns_whatever_the_scale_of_the_scores(pairs, grouped):
    scores, rows = np.ravel(pairs).astype(float), np.arange(2 * len(pairs))
    member = rows % 2 == 0
    sample = Sample(member, 0 * rows, "a", 0, groups=rows % 14 if grouped else None)
    metrics, (fpr, tpr, _) = (
        sample.measure(scores, 0),
        roc_curve(member, scores, drop_intermediate=False),
    )
    assert metrics.auc == pytest.approx(roc_auc_score(member, scores))
    assert metrics.tpr_at_1pct_fpr == tpr[fpr <= 0.01][-1]
    assert 0 <= metrics.auc_ci[0] <= metrics.auc_ci[1] <= 1
    assert sample.measure(np.sinh(scores), 0) == metrics
    assert sample.measure(-scores, 0).auc == pytest.approx(1 - metrics.auc)


@seeded
@given(
    traces=st.integers(1, 800),
    seed=st.integers(0, 999),
    dtype=st.sampled_from(["uint16", "float32"]),
)
def test_a_store_gives_what_was_written_or_refuses(tmp_path_factory, traces, seed, dtype):
    path, rng = tmp_path_factory.mktemp("store") / "a.zarr", np.random.default_rng(seed)
    store = TraceStore.ensure(path, traces=traces, samples=3, with_ends=False, dtype=dtype)
    codes, harmed = (rng.integers(3, size=(traces, 3)) * (seed % 2)).astype(dtype), []
    for number, rows in enumerate(store.blocks):
        store.write(rows, codes[rows], None)
        chunk = path / f"codes/c/{number}/0"
        content, at = bytearray(chunk.read_bytes()), rng.integers(chunk.stat().st_size)
        match rng.integers(5):
            case 0:
                chunk.unlink()
            case 1:
                chunk.write_bytes(content[:at])
            case 2:
                content[at] ^= 1 << rng.integers(8)
                chunk.write_bytes(content)
            case _:
                continue
        harmed.append(rows)
    assert store.lacking() == harmed
    for rows, block in zip(store.blocks, store.traces().blocks, strict=True):
        if rows in harmed:
            with pytest.raises(InputError, match="run `pscmia capture`"):
                block.read()
        else:
            np.testing.assert_array_equal(block.read(), codes[rows])


def test_what_would_unpack_past_the_limit_is_refused_from_its_header(tmp_path):
    member = tarfile.TarInfo("../../data_batch_1.bin")
    member.size = 5 << 30
    (tmp_path / "a.tar.gz").write_bytes(gzip.compress(member.tobuf() + bytes(2048)))
    header = bytes([0, 0, 8, 2]) + 2 * (1 << 20).to_bytes(4, "big")
    for part in ("images-idx3", "labels-idx1"):
        (tmp_path / f"train-{part}-ubyte.gz").write_bytes(gzip.compress(header))
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate((1 << 30) + 1)
    for source in (f"cifar10={tmp_path / 'a.tar.gz'}", tmp_path, tmp_path / "huge.csv"):
        with pytest.raises(InputError, match=r"may (take 4,294,967,296|have 1,073,741,824)"):
            load_dataset(str(source))
