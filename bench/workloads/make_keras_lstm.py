"""Write a two-layer Keras LSTM as a SavedModel, which keeps its While loops, with its outputs."""

import argparse
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

STEPS, FEATURES, UNITS = 100, 64, 256


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out_dir", type=Path, help="folder to write into")
    folder = parser.parse_args().out_dir / "keras_lstm"

    keras.utils.set_random_seed(0)
    steps = keras.Input((None, FEATURES), name="steps")
    state = keras.layers.LSTM(UNITS)(keras.layers.LSTM(UNITS, return_sequences=True)(steps))
    model = keras.Model(steps, {"scores": keras.layers.Dense(10)(state)})
    model.export(folder / "saved_model", verbose=False)

    saved = tf.saved_model.load(folder / "saved_model")
    rng = np.random.default_rng(0)
    for batch in (1, 16):
        values = rng.standard_normal((batch, STEPS, FEATURES), np.float32)
        np.savez(folder / f"inputs_b{batch}.npz", steps=values)
        outputs = saved.signatures["serving_default"](steps=values)
        np.savez(folder / f"expected_b{batch}.npz", **outputs)


if __name__ == "__main__":
    main()
