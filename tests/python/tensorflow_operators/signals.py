import tensorflow as tf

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


FAMILIES = [complex_numbers, fourier]
