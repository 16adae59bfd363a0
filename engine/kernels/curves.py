"""A kernel's frequency response, and the gain that turns one kernel into another."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Grade = Literal["measured", "published", "estimated"]
GRADES: tuple[Grade, ...] = ("measured", "published", "estimated")  # from strong to weak
Curve = NDArray[np.float64]
Points = tuple[tuple[float, float], ...]  # (lp/cm, response), rising in frequency; (0, 1) is implied

FREQUENCIES: Curve = np.arange(128, dtype=np.float64) * 0.2  # lp/cm: the knots of the spectral stage
NOISE_FLOOR = 0.001  # the squared response below which a source is taken to hold no signal
GAIN_CAPS: dict[Grade, float] = {"measured": 20.0, "published": 12.0, "estimated": 8.0}
LOWEST_RESPONSE = 1e-4


def weakest(*grades: Grade) -> Grade:
    return max(grades, key=GRADES.index)


def log_response(frequencies: Curve, logs: Curve) -> Curve:
    """The logarithm of a response at ``FREQUENCIES``, from its logarithm at some frequencies above zero.

    It is a monotone cubic in the squared frequency, so it is flat at zero and peaks where the points do.
    Beyond the last point it falls as a Gaussian.
    """
    from scipy.interpolate import PchipInterpolator  # slow to import, and deciding a conversion needs none

    x, y, squares = np.append(0, frequencies) ** 2, np.append(0, logs), FREQUENCIES**2
    slope = min((y[-1] - y[-2]) / (x[-1] - x[-2]), y[-1] / x[-1])
    tail = slope * np.maximum(squares - x[-1], 0)
    result: Curve = PchipInterpolator(x, y)(np.minimum(squares, x[-1])) + tail
    return result


@lru_cache(maxsize=512)
def response(points: Points) -> Curve:
    """The modulation transfer function at ``FREQUENCIES``."""
    frequencies, values = np.array(points).T
    result: Curve = np.exp(log_response(frequencies, np.log(values)))
    result.flags.writeable = False
    return result


def frequency_at(points: Points, level: float) -> float:
    """Where the response last falls through a level, in lp/cm: 0.5 gives MTF50."""
    curve = response(points)
    last = min(int(np.flatnonzero(curve >= level)[-1]), len(curve) - 2)
    return float(np.interp(level, curve[[last + 1, last]], FREQUENCIES[[last + 1, last]]))


@lru_cache(maxsize=512)
def sharpness(points: Points) -> float:
    """The mean response over the octaves that CT images hold. It puts kernels in order."""
    frequencies, values = np.array([(0, 1), *points]).T
    octaves = np.geomspace(0.5, FREQUENCIES[-1], 256)
    return float(np.interp(octaves**2, frequencies**2, values, right=0).mean())


def pair_gain(source: Curve, target: Curve, cap: float) -> Curve:
    """The ratio of two responses, falling back to 1 where the source holds nothing to amplify."""
    return np.minimum((source * target + NOISE_FLOOR) / (source * source + NOISE_FLOOR), cap)


@dataclass(frozen=True)
class Curves:
    """The responses of a path's kernels. A plan stores them, so later edits cannot change a series midway."""

    stops: tuple[tuple[float, Points], ...]  # each kernel's position and response, from sharp to soft
    cap: float

    def gain(self, alpha: float, beta: float) -> Curve:
        """The gain at ``FREQUENCIES`` between two positions. Its logarithm changes evenly with beta."""
        gain = np.ones_like(FREQUENCIES)
        for (start, sharper), (end, softer) in pairwise(self.stops):
            at, to = np.clip((np.array([alpha, beta]) - start) / (end - start), 0, 1)
            source, target = (sharper, softer) if to > at else (softer, sharper)
            gain *= pair_gain(response(source), response(target), self.cap) ** abs(to - at)
        return np.minimum(gain, self.cap)
