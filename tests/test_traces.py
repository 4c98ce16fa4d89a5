import numpy as np
import pytest
import zarr
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from pscmia import InputError
from pscmia.sca import PrincipalComponents, match_template, moments, normalise_each_model
from pscmia.traces import Traces, TraceStore

CODES = np.random.default_rng(0).integers(5116, size=(601, 37), dtype=np.uint16)


def whole(traces):
    return np.concatenate([block.read() for block in traces.blocks])


@pytest.mark.parametrize("array", [CODES, CODES.astype(np.int16) - 3000, CODES * 1e-6 + 1e3])
def test_moments_equal_numpys(array):
    groups = np.arange(601) % 7 % 3
    size, mean, variance = moments(Traces.from_array(array), groups)
    for group in range(3):
        assert size[group] == (groups == group).sum()
        np.testing.assert_allclose(mean[group], array[groups == group].mean(axis=0), rtol=1e-10)
        np.testing.assert_allclose(variance[group], array[groups == group].var(axis=0), rtol=1e-8)


def test_a_window_follows_each_traces_own_start():
    starts = np.arange(601) % 8
    cut = whole(Traces.from_array(CODES).window(starts, 30))
    np.testing.assert_array_equal(
        cut, [row[s : s + 30] for row, s in zip(CODES, starts, strict=True)]
    )
    for bad in (starts - 1, starts + 1):
        with pytest.raises(ValueError, match="leaves"):
            Traces.from_array(CODES).window(bad, 30)


def test_rows_can_be_taken_across_blocks():
    chosen = (np.arange(601) % 3 == 0) & (np.arange(601) // 250 != 1)
    taken = Traces.from_array(CODES).take(chosen)
    assert len(taken) == chosen.sum()
    np.testing.assert_array_equal(whole(taken), CODES[chosen])


def test_another_devices_gain_and_offset_are_undone():
    both, models = np.vstack([CODES, 1.04 * CODES + 30]), np.repeat(["own", "other"], 601)
    gain, offset = normalise_each_model(both.mean(axis=1), both.std(axis=1), models)
    np.testing.assert_allclose(gain * both.T + offset, np.vstack([CODES, CODES]).T, atol=0.01)


def test_template_matching_ignores_gain_and_offset():
    wave = np.random.default_rng(1).normal(size=300)
    traces = np.array([3000 + 40 * np.roll(wave, shift) for shift in (-50, 0, 7, 50)])
    starts, fits = match_template(traces, wave[100:160], 50, 150)
    assert starts.tolist() == [50, 100, 107, 150]
    np.testing.assert_allclose(fits, 1, rtol=1e-4)


def test_components_equal_scikit_learns_and_other_traces_change_nothing():
    rng = np.random.default_rng(2)
    sources = rng.normal(size=(3200, 30)) * 0.85 ** np.arange(30)
    data = sources @ rng.normal(size=(30, 400)) + 0.2 * rng.normal(size=(3200, 400)) + 50
    data[:, 5] = 7
    fitted, other = data[:3000], data[3000:] + 1
    ours = PrincipalComponents(8, seed=0)
    features = ours.fit_transform(Traces.from_array(fitted))
    scaler = StandardScaler().fit(fitted)
    exact = PCA(8, svd_solver="full").fit(scaler.transform(fitted))
    expected = exact.transform(scaler.transform(fitted))
    signs = np.sign((features * expected).sum(axis=0))
    np.testing.assert_allclose(features * signs, expected, atol=0.01)
    np.testing.assert_allclose(
        ours.projection.transform(Traces.from_array(other)) * signs,
        exact.transform(scaler.transform(other)),
        atol=0.01,
    )


def test_fewer_traces_than_components_give_fewer_components():
    features = PrincipalComponents(50, seed=0).fit_transform(Traces.from_array(CODES[:8]))
    assert features.shape == (8, 8)
    assert np.isfinite(features).all()


@pytest.fixture
def store(tmp_path):
    store = TraceStore.ensure(tmp_path / "t.zarr", traces=601, samples=37, with_ends=True)
    assert store.lacking() == store.blocks
    for rows in store.blocks:
        store.write(rows, CODES[rows], CODES[rows, 0])
    return store


def test_a_store_that_another_program_has_compressed_is_read(store, tmp_path):
    zarr.create_array(tmp_path / "t.zarr/codes", data=CODES, chunks=(250, 37), overwrite=True)
    np.testing.assert_array_equal(whole(TraceStore(tmp_path / "t.zarr").traces()), CODES)


def test_the_store_gives_back_what_it_was_given(store, tmp_path):
    again = TraceStore.ensure(tmp_path / "t.zarr", traces=601, samples=37, with_ends=True)
    np.testing.assert_array_equal(whole(again.traces()), CODES)
    np.testing.assert_array_equal(again.ends(), CODES[:, 0])
    assert again.lacking() == []


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-100]),
        lambda path: path.write_bytes(bytes(path.stat().st_size)),
        lambda path: path.write_bytes(path.read_bytes().replace(CODES[300].tobytes(), bytes(74))),
    ],
    ids=["missing", "empty", "cut", "zeros", "one row"],
)
def test_a_damaged_chunk_is_never_read_as_traces(store, tmp_path, damage):
    damage(tmp_path / "t.zarr/codes/c/1/0")
    assert store.lacking() == [slice(250, 500)]
    with pytest.raises(InputError, match="rows 250 to 499; run `pscmia capture`"):
        whole(store.traces())


def test_gathered_results_must_have_a_row_a_trace():
    array = np.arange(1800).reshape(600, 3)
    traces = Traces.from_array(array)
    np.testing.assert_array_equal(traces.gather(lambda block, _: block[:, :2], ""), array[:, :2])
    with pytest.raises(ValueError, match="597 rows, expected 600"):
        traces.gather(lambda block, _: block[1:], "")
