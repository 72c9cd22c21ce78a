"""Print the coefficients that src/kernel/vector_math.cpp uses, lowest power first.

Each fit minimises the largest relative error, by iteratively reweighted least squares.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial.polynomial import polyval, polyvander


def fit(
    name: str, function: Callable[[float], float], low: float, high: float, top: int, bottom: int
) -> None:
    """Fit a ratio of polynomials of degrees `top` and `bottom` on [low, high]."""
    points = low + (high - low) * (1 - np.cos(np.linspace(0, math.pi, 2000))) / 2
    wanted = np.array([function(point) for point in points])
    scale = max(abs(low), abs(high))
    numerator_basis = polyvander(points / scale, top)
    denominator_basis = polyvander(points / scale, bottom)
    system = np.hstack([numerator_basis, -wanted[:, None] * denominator_basis[:, 1:]])
    weights = np.ones_like(points)
    denominator = np.ones(1)
    for _ in range(200):
        rows = np.sqrt(weights) / (wanted * polyval(points / scale, denominator))
        solution = np.linalg.lstsq(system * rows[:, None], wanted * rows, rcond=None)[0]
        numerator = solution[: top + 1]
        denominator = np.concatenate([[1.0], solution[top + 1 :]])
        error = (numerator_basis @ numerator) / (denominator_basis @ denominator) / wanted - 1
        weights = weights * (np.abs(error) + 1e-15)
        weights /= weights.max()
    print(f"{name}: relative error {np.abs(error).max():.1e}")
    for coefficients in (numerator, denominator):
        print("  ", ", ".join(f"{c / scale**power:.9e}" for power, c in enumerate(coefficients)))


def over_x(function: Callable[[float], float]) -> Callable[[float], float]:
    """Turn an odd function of x into f(x) / x as a function of x squared."""
    return lambda square: function(math.sqrt(square)) / math.sqrt(square)


def scaled_erfc(t: float) -> float:
    """Return erfc(x) * exp(x * x) / t, where t = 1 / (1 + x / 2)."""
    x = 2 / t - 2
    return math.erfc(x) * math.exp(x * x) / t


if __name__ == "__main__":
    fit("(exp(r) - 1) / r", lambda r: math.expm1(r) / r, -0.3467, 0.3466, 5, 0)
    fit("tanh(x) / x", over_x(math.tanh), 1e-12, 9.0**2, 4, 4)
    fit("erf(x) / x", over_x(math.erf), 1e-12, 3.9**2, 5, 5)
    fit("erfc", scaled_erfc, 1 / 6.1, 1.0, 9, 0)
