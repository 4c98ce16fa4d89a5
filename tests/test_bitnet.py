"""BitNetMCU headers in every encoding, against the scheme written out plainly."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy.signal import correlate2d

import pscmia
from pscmia import InputError
from pscmia.models import integer_logits
from pscmia.models.importers._bitnet import read_header

# By `bitperweight`: the bits of a code, and the weight that it stands for.
ENCODINGS = {
    1: (1, lambda code: 2 * code - 1),
    2: (2, lambda code: (1 - 2 * (code >> 1)) * (2 * (code & 1) + 1)),
    4: (4, lambda code: (1 - 2 * (code >> 3)) * (2 * (code & 7) + 1)),
    12: (4, lambda code: code - 16 * (code >> 3)),
    16: (8, lambda code: code - 256 * (code >> 7)),
    20: (4, lambda code: (1 - 2 * (code >> 3)) * 2 ** (code & 7)),
    64: (None, lambda code: np.choose(code, [1, -1, 0])),
}


def section(number, kind, words, **fields):
    defines = "".join(f"#define L{number}_{name} {value}\n" for name, value in fields.items())
    array = f"const {kind} L{number}_weights[] = {{\n\t{','.join(words)},\n}};" if words else ""
    return f"// Layer: L{number}\n#define L{number}_active\n{defines}{array} // topmost bit\n"


def dense(number, encoding, inputs, outputs, rng):
    bits, meaning = ENCODINGS[encoding]
    codes = rng.integers(1 << bits if bits else 3, size=(outputs, inputs))
    if bits:
        words = codes.reshape(-1, 32 // bits) @ (1 << np.arange(32 - bits, -1, -bits))
    else:
        padded = np.pad(codes, ((0, 0), (0, -inputs % 10)), constant_values=2)
        inputs, trits = padded.shape[1], padded.reshape(-1, 10) @ 3 ** np.arange(9, -1, -1)
        words = -(-trits * 2**16 // 3**10)
    sizes = {"bitperweight": encoding, "incoming_weights": inputs, "outgoing_weights": outputs}
    return section(number, "uint32_t", [hex(word) for word in words], **sizes), meaning(codes)


def rescale(sums):
    shift = (max(int(sums.max()), 0) >> 7).bit_length()
    return np.where(sums < 0, 0, np.minimum((sums + (1 << shift >> 1)) >> shift, 127))


def model(encodings, *, cnn, seed=0):
    """Return a header, and a function that gives a record's logits."""
    rng, text, filters = np.random.default_rng(seed), "#include <stdint.h>\n", []
    for number, size in ((2, 16), (4, 14), (6, 12), (7, 6), (9, 4)) if cnn else ():
        place = {"incoming_x": size, "incoming_y": size}
        if number in (6, 9):
            filters.append(None)
            text += section(number, "", [], type="MaxPool2d", pool_size=2, **place)
            continue
        filters.append(rng.integers(-60, 128, (8, 3, 3)))
        place |= {"out_channels": 8, "groups": 1 if number == 2 else 8, "kernel_size": 3}
        text += section(number, "int8_t", [str(each) for each in filters[-1].ravel()], **place)
    widths, matrices = [32 if cnn else 256, *[32] * (len(encodings) - 1), 10], []
    for index, encoding in enumerate(encodings):
        part, weights = dense(11 + 2 * index, encoding, *widths[index : index + 2], rng)
        text, matrices = text + part, [*matrices, weights]

    def logits(record):
        values = np.array([record.astype(int)] * 8)
        for each in filters:
            if each is None:
                values = values.reshape(8, -1, 2, values.shape[2] // 2, 2).max(axis=(2, 4))
            else:
                planes = [correlate2d(*pair, "valid") for pair in zip(values, each, strict=True)]
                values = np.maximum(planes, 0) >> 4
        values = rescale(values.ravel()) if cnn else values[0].ravel()
        for weights in matrices[:-1]:
            values = rescale(weights @ values)
        return matrices[-1] @ values

    return text, logits


def assert_right(text, logits, path, board=None):
    path.write_text(text, newline="")
    inputs = np.random.default_rng(1).integers(-128, 128, (12, 16, 16), np.int8)
    expected = np.array([logits(record) for record in inputs])
    assert len(np.unique(expected)) > 20
    np.testing.assert_array_equal(pscmia.infer(path, inputs, board=board).outputs, expected)


@pytest.mark.parametrize("cnn", [False, True], ids=["fc", "cnn"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_each_encoding_gives_the_right_logits(encoding, cnn, tmp_path):
    assert_right(*model([encoding] * 2, cnn=cnn), tmp_path / "model.h")


@pytest.mark.parametrize("cnn", [False, True], ids=["fc", "cnn"])
@pytest.mark.parametrize("board", ["stm32f3", "xmega"])
def test_all_encodings_give_the_right_logits_on_a_chip(board, cnn, tmp_path):
    assert_right(*model(list(ENCODINGS)[::-1], cnn=cnn), tmp_path / "model.h", board)


def test_a_header_as_editors_and_early_releases_save_it_is_the_same_model(tmp_path):
    text, logits = model([4, 2], cnn=False)
    early = text.replace("#define L11_bitperweight 4", "uint32_t L11_bitperweight = 4;")
    commented = f"\ufeff/* #define L11_bitperweight 1\n*/{text}// #define L3_pool_size 3"
    for each in (early, commented, text.replace("\n", "\r\n").replace(",0x", "u, /* é */ 0X")):
        assert_right(each, logits, tmp_path / "model.h")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("_bitperweight 4", "_bitperweight 36", r"L11 \(.*bitperweight 36\); L13 \(.*36\)"),
        ("kernel_size 3", "kernel_size 5", r"L2 \(a filter other.*L4.*L7"),
        ("L4_groups 8", "L4_groups 1", "L4 mixes channels"),
        ("L13_outgoing_weights 10", "L13_outgoing_weights 999999999", "L13 has 40 words"),
        ("L7_incoming_x 6", "L7_incoming_x 7", "L7 does not take the 6 x 6"),
        ("\t0x", "\tsystem(1),0x", "L11_weights holds something that is no C integer"),
        ("#include", "#define L2_groups 4\n#include", "L2_groups has two values"),
        ("incoming_weights", "inputs", "no header of BitNetMCU's"),
    ],
)
def test_a_header_that_cannot_run_is_refused_with_the_cause(old, new, words):
    with pytest.raises(InputError, match=words):
        read_header(model([4, 4], cnn=True)[0].replace(old, new).encode())


WORDS = model([64, 1], cnn=True)[0].replace(",", " , ").replace("\n", " \n ").split(" ")
PLACES = [at for at, word in enumerate(WORDS) if word.startswith("L") or WORDS[at - 1][:1] == "L"]


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(
    st.dictionaries(
        st.sampled_from(PLACES),
        st.sampled_from(["", "0", "1", "2", "7", "64", "9" * 30, "/*", "{", "L1_weights[]"]),
        max_size=4,
    )
)
def test_any_changed_header_is_refused_or_gives_a_model_that_runs(changes):
    text = " ".join(changes.get(at, word) for at, word in enumerate(WORDS))
    with suppress(InputError):
        graph = read_header(text.encode())
        logits = integer_logits(graph, np.ones((1, *graph.input_shape), np.int8))
        assert logits.shape == (1, *graph.shapes()[graph.logits])
