"""Overfit a small Keras network on 2,000 Fashion-MNIST images, and convert it to int8 TFLite.

Usage: python train.py FOLDER_OF_IDX_FILES

It needs `tensorflow` and no part of pscmia. It writes `model.tflite` and `members.txt` beside
itself; both are in the repository, so the audit runs without it.
"""

import gzip
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

HERE = Path(__file__).parent


def read_idx(path, header):
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)


def main(folder):
    x = read_idx(Path(folder, "train-images-idx3-ubyte.gz"), 16).reshape(-1, 28, 28, 1)
    y = read_idx(Path(folder, "train-labels-idx1-ubyte.gz"), 8)
    members = np.sort(np.random.default_rng(0).choice(len(x), 2000, replace=False))
    x, y = x[members].astype(np.float32) / 255, y[members]

    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            keras.layers.Conv2D(8, 3, strides=2, activation="relu"),
            keras.layers.Conv2D(16, 3, activation="relu"),
            keras.layers.MaxPooling2D(),
            keras.layers.Flatten(),
            keras.layers.Dense(64, activation="relu"),
            keras.layers.Dense(10, activation="softmax"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(x, y, epochs=80, verbose=2)

    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([record[None]] for record in x[:500])
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    (HERE / "model.tflite").write_bytes(converter.convert())
    np.savetxt(HERE / "members.txt", members, fmt="%d")


if __name__ == "__main__":
    main(*sys.argv[1:])
