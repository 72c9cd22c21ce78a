import tensorflow as tf

from .cases import call

TYPES = (("complex64", "float32"), ("complex128", "float64"))


def complex_numbers(c):
    for dtype, real in TYPES:
        a, b = c.fed(None, 4, dtype=dtype), c.fed(4, dtype=dtype)
        c.Complex(c.fed(None, 1, dtype=real), c.fed(3, dtype=real), Tout=dtype)
        for name in ("Real", "Imag", "Angle", "ComplexAbs"):
            c.add(name, a, Tout=real)
        for name in ("Conj", "Neg", "Exp", "Log", "Sqrt", "Square", "ZerosLike"):
            c.add(name, a)
        for name in ("Add", "AddV2", "Sub", "Mul", "Div", "RealDiv"):
            c.add(name, a, b)
        c.Sum(a, -1)
        c.Mean(a, 0, keep_dims=True)
        c.ConjugateTranspose(a, [1, 0])
        c.Pad(a, [[0, 1], [2, 0]])
        c.MatMul(a, a, transpose_a=True)
        c.BatchMatMulV2(a, a, adj_y=True)
        c.Cast(a, DstT="float32")
        c.Cast(a, DstT="complex64")
        c.Cast(c.fed(3, dtype="int32"), DstT=dtype)


def fourier(c):
    for axes, suffix in ((1, ""), (2, "2D"), (3, "3D")):
        for dtype, real in TYPES:
            lengths = [c.size(1, 9) for _ in range(axes)]
            z = c.fed(None, *lengths, dtype=dtype)
            c.add("FFT" + suffix, z)
            c.add("IFFT" + suffix, z)
            x = c.fed(None, *(length + c.size(0, 2) for length in lengths), dtype=real)
            spectrum = c.add("RFFT" + suffix, x, lengths, Tcomplex=dtype)
            c.add("IRFFT" + suffix, spectrum, lengths, Treal=real)
    audio = c.fed(None, 700, low=-1, high=1)
    c.check(tf.abs(tf.signal.stft(audio, 100, 40)))
    c.check(tf.signal.dct(audio[:, :12], norm="ortho"))


def speech(c):
    audio = c.feed(c.values(900, 2, low=-1, high=1), [900, 2])
    c.AudioSpectrogram(audio, window_size=64, stride=50)
    power = c.AudioSpectrogram(audio, window_size=400, stride=160, magnitude_squared=True)
    c.Mfcc(power, c.either(16000))
    c.Mfcc(
        power,
        8000,
        lower_frequency_limit=90.0,
        upper_frequency_limit=3000.0,
        filterbank_channel_count=12,
        dct_coefficient_count=5,
    )

    x, cell, hidden = c.fed(6, None, 3), c.fed(None, 4), c.fed(None, 4)
    weights = [c.values(*shape, low=-1, high=1) for shape in ([7, 16], [4], [4], [4], [16])]
    c.GRUBlockCell(x[0], hidden, c.values(7, 8), c.values(7, 4), c.values(8), c.values(4))
    for options in ({}, {"use_peephole": True, "cell_clip": 0.5}):
        c.LSTMBlockCell(x[0], cell, hidden, *weights, forget_bias=0.3, **options)
        for name in ("BlockLSTM", "BlockLSTMV2"):
            c.add(name, c.either(6, "int64"), x, cell, hidden, *weights, **options)
    c.check(call("BlockLSTM", c.feed(4), x, cell, hidden, *weights).h)

    lengths = c.fed(None, dtype="int32", low=0, high=10)
    c.CTCGreedyDecoder(c.fed(9, None, 3), lengths)
    c.CTCGreedyDecoder(c.fed(9, None, 3), lengths, merge_repeated=True, blank_index=0)


FAMILIES = [complex_numbers, fourier, speech]
