"""Images that cannot be decoded. tensorflow_operators/decoding.py has those that can."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

DECODER = """
versions { producer: 1000 }
node { name: "file" op: "Placeholder"
       attr { key: "dtype" value { type: DT_STRING } } attr { key: "shape" value { shape {} } } }
node { name: "image" op: "DecodeImage" input: "file" attr { key: "channels" value { i: 3 } } }
"""
PIXELS = np.random.default_rng(0).integers(0, 256, (16, 24, 3), np.uint8)


def encoded(kind):
    file = io.BytesIO()
    Image.fromarray(PIXELS).save(file, kind)
    return file.getvalue()


@pytest.fixture
def decode(tilewright, tmp_path):
    (tmp_path / "model.pbtxt").write_text(DECODER)
    model = tilewright.load(tmp_path / "model.pbtxt")
    return lambda file: model.run({"file": np.array(file, object)})["image"]


def test_bad_files_are_refused_and_the_model_goes_on(tilewright, decode):
    png, jpeg = encoded("PNG"), encoded("JPEG")
    header = b"IHDR" + struct.pack(">II", 60000, 50000) + png[24:29]
    size_at = jpeg.index(b"\xff\xc0") + 5
    for file, cause in (
        (b"", "neither a PNG nor a JPEG"),
        (encoded("GIF"), "neither a PNG nor a JPEG"),
        (png[:-40], "PNG image cannot be decoded: the file ends early"),
        (png[:60] + bytes(8) + png[68:], "PNG image cannot be decoded"),
        (jpeg[:-40], "JPEG image cannot be decoded: Premature end"),
        (png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:], "60000 by 50000"),
        (jpeg[:size_at] + struct.pack(">HH", 50000, 60000) + jpeg[size_at + 4 :], "60000 by 50000"),
    ):
        with pytest.raises(tilewright.Error, match=f"DecodeImage 'image'.*{cause}"):
            decode(file)
    np.testing.assert_array_equal(decode(png), PIXELS)


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_any_damage_gives_an_image_or_an_error(tilewright, decode, kind):
    random, whole, refused = np.random.default_rng(1), encoded(kind), 0
    for _ in range(300):
        file = bytearray(whole)
        file[random.integers(len(file))] = random.integers(256)
        try:
            assert decode(bytes(file)).shape[2] == 3
        except tilewright.Error:
            refused += 1
    assert refused > 10
