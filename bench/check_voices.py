"""Runs the public Piper and Kokoro voices as downloaded, and compares them with ONNX Runtime.

    PYTHONPATH=build/python python bench/check_voices.py [piper] [kokoro] [--save DIR]

Needs huggingface_hub, onnx and onnxruntime, and downloads 390 MB once.
"""

import argparse
import json
import sys
import wave
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

import tilewright

Samples = NDArray[np.float32]
Inputs = dict[str, NDArray[Any]]

# "Hello, world." and "Yes.", as eSpeak writes them.
SENTENCES = ("h\u0259l\u02c8o\u028a, w\u02c8\u025c\u02d0ld.", "j\u02c8\u025bs.")


def expect(holds: bool, claim: str) -> None:
    print(f"{'ok' if holds else 'FAILED'}: {claim}", flush=True)
    if not holds:
        sys.exit(1)


def speak(model: tilewright.Model, inputs: Inputs) -> Samples:
    [sound] = model.run(inputs).values()
    return np.asarray(sound, np.float32).ravel()


def expect_sound(name: str, sound: Samples, rate: int, folder: Path | None) -> None:
    seconds, loudness = len(sound) / rate, float(np.sqrt(np.mean(sound**2)))
    expect(seconds > 0.1 and 0.005 < loudness < 1, f"{name}: {seconds:.2f} s at RMS {loudness:.3f}")
    if folder is not None:
        with wave.open(str(folder / f"{name}.wav"), "wb") as file:
            file.setparams((1, 2, rate, 0, "NONE", ""))
            file.writeframes((sound.clip(-1, 1) * 32767).astype("<i2").tobytes())


def check_piper(folder: Path | None) -> None:
    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    path = hf_hub_download("rhasspy/piper-voices", name)
    config = json.loads(Path(hf_hub_download("rhasspy/piper-voices", f"{name}.json")).read_bytes())
    model, runtime = tilewright.load(path, seed=0), onnxruntime.InferenceSession(path)
    for number, sentence in enumerate(SENTENCES):
        ids = [config["phoneme_id_map"][sign][0] for sign in "_".join(f"^{sentence}$")]
        quiet: Inputs = {
            "input": np.array([ids]),
            "input_lengths": np.array([len(ids)]),
            "scales": np.array([0, 1, 0], np.float32),
        }
        got, wanted = speak(model, quiet), runtime.run(None, quiet)[0].ravel()
        expect(got.shape == wanted.shape, f"{len(got)} samples; ONNX Runtime has {len(wanted)}")
        error = np.abs(got - wanted).max()
        expect(error < 1e-3, f"with noise off, the largest difference is {error:.1e}")
        noisy = quiet | {"scales": np.array([0.667, 1, 0.8], np.float32)}
        sound = speak(model, noisy)
        expect_sound(f"piper{number}", sound, config["audio"]["sample_rate"], folder)
        expect(not np.array_equal(sound, speak(model, noisy)), "the next request has other noise")


def check_kokoro(folder: Path | None) -> None:
    """Its vocoder reads the phases of a spectrum's near-empty bins, which rounding decides.

    So the model is compared in two halves: up to that spectrum, and from ONNX Runtime's on.
    """
    cut = "/decoder/decoder/generator/STFT_output_0"
    repository = "onnx-community/Kokoro-82M-v1.0-ONNX"
    path = hf_hub_download(repository, "onnx/model.onnx")
    tokenizer = json.loads(Path(hf_hub_download(repository, "tokenizer.json")).read_bytes())
    ids = [0, *(tokenizer["model"]["vocab"][sign] for sign in SENTENCES[0]), 0]
    style = np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32)  # No real voice.
    inputs: Inputs = {"input_ids": np.array([ids]), "style": style, "speed": np.ones(1, "f")}
    whole = tilewright.load(path, outputs=["waveform", cut]).run(inputs)
    expect_sound("kokoro", whole["waveform"].ravel(), 24000, folder)

    opened = onnx.load(path)
    opened.graph.output.add().name = cut
    sound, spectrum = onnxruntime.InferenceSession(opened.SerializeToString()).run(None, inputs)
    rest = speak(tilewright.load(path, inputs=[*inputs, cut]), inputs | {cut: spectrum})
    for name, got, wanted in (("spectrum", whole[cut], spectrum), ("sound", rest, sound.ravel())):
        error = float(np.linalg.norm(got - wanted) / np.linalg.norm(wanted))
        expect(error < 0.02, f"the {name} differs by {error:.1e} of its norm")


def main() -> None:
    checks = {"piper": check_piper, "kokoro": check_kokoro}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voices", nargs="*", help="piper or kokoro; default: both")
    parser.add_argument("--save", type=Path, help="a folder for the sound, as .wav files")
    arguments = parser.parse_args()
    for voice in arguments.voices or checks:
        if voice not in checks:
            parser.error(f"there is no voice {voice!r}")
        checks[voice](arguments.save)


if __name__ == "__main__":
    main()
