"""Keras models, briefly trained on scikit-learn's digits, through tf2onnx."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf2onnx
from keras import layers
from numpy.typing import NDArray
from sklearn.datasets import load_digits

from benchmarks.samples import Samples, split

SIDE, CELL = 64, 8  # of a page, and of a digit on it

keras.utils.set_random_seed(0)


def convert(function: Callable[..., Any], shape: list[int | None], path: Path) -> None:
    signature = [tf.TensorSpec(shape, tf.float32, "x")]
    tf2onnx.convert.from_function(tf.function(function), signature, output_path=str(path))


def pages(count: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Noisy pages of scattered digits, and the class of each cell, with 10 for an empty one."""
    data, rng, cells = load_digits(), np.random.default_rng(0), SIDE // CELL
    chosen = rng.integers(len(data.target), size=(count, cells, cells))
    filled = rng.random(chosen.shape) < 0.15
    tiles = data.images[chosen] / 16 * filled[..., None, None]
    images = tiles.swapaxes(2, 3).reshape(count, SIDE, SIDE, 1)
    images += rng.normal(0, 0.05, images.shape)
    return images.astype(np.float32), np.where(filled, data.target[chosen], 10)


def keras_detector(path: Path) -> Samples:
    """Finds digits on a page, and ends in non-maximum suppression: their number varies."""
    net = keras.Sequential([keras.Input((SIDE, SIDE, 1))])
    for channels in (16, 32, 64):
        net.add(layers.SeparableConv2D(channels, 3, 2, "same", depth_multiplier=2))
        net.add(layers.BatchNormalization(momentum=0.8))
        net.add(layers.ReLU(6))
    net.add(layers.Conv2D(11, 1, activation="softmax"))
    images, classes = pages(256)
    net.compile(keras.optimizers.Adam(1e-2), "sparse_categorical_crossentropy")
    net.fit(images[2:], classes[2:], batch_size=16, epochs=6, verbose=0)
    corners = np.indices(classes.shape[1:]).reshape(2, -1).T * CELL
    anchors = np.float32(np.hstack([corners - CELL, corners + 2 * CELL]))

    def detect(page: Any) -> dict[str, Any]:
        chances = tf.reshape(net(page), (-1, 11))[:, :10]
        scores, digits = tf.reduce_max(chances, 1), tf.argmax(chances, 1)
        kept = tf.image.non_max_suppression(anchors, scores, 20, 0.4, 0.3)
        found = {"boxes": anchors, "scores": scores, "digits": digits}
        return {name: tf.gather(values, kept) for name, values in found.items()}

    convert(detect, [1, SIDE, SIDE, 1], path)
    return {"single": {"x": images[:1]}, "other": {"x": images[1:2]}}


def keras_lstm(path: Path) -> Samples:
    """Reads a digit line by line."""
    data = load_digits()
    lines = np.float32(data.images / 16)
    net = keras.Sequential(
        [
            keras.Input((None, 8)),
            layers.Bidirectional(layers.LSTM(32, return_sequences=True)),
            layers.GRU(32),
            layers.Dense(10, "softmax"),
        ]
    )
    net.compile(keras.optimizers.Adam(1e-2), "sparse_categorical_crossentropy")
    net.fit(lines[32:], data.target[32:], epochs=3, verbose=0)
    convert(lambda x: net(x), [None, None, 8], path)
    return split("x", lines[:32])


def keras_unet(path: Path) -> Samples:
    """Marks the ink on a page."""
    page = keras.Input((SIDE, SIDE, 1))
    fine = layers.Conv2D(16, 3, padding="same", activation="relu")(page)
    middle = layers.Conv2D(32, 3, padding="same", activation="relu")(layers.MaxPool2D()(fine))
    x = layers.Conv2D(64, 3, 2, activation="relu")(layers.ZeroPadding2D()(middle))
    x = layers.Concatenate()([layers.Conv2DTranspose(32, 4, 2, "same")(x), middle])
    x = layers.Conv2D(16, 3, padding="same", activation="relu")(x)
    x = layers.Concatenate()([layers.UpSampling2D(interpolation="bilinear")(x), fine])
    net = keras.Model(page, layers.Conv2D(1, 3, padding="same", activation="sigmoid")(x))
    images, _ = pages(72)
    net.compile("adam", "binary_crossentropy")
    net.fit(images[8:], images[8:] > 0.3, batch_size=8, epochs=2, verbose=0)
    convert(lambda x: net(x), [None, SIDE, SIDE, 1], path)
    return split("x", images[:8])
