"""The last three digits of a derived SeriesNumber, which tell one source's targets apart."""

from collections.abc import Sequence
from zlib import crc32

from engine.kernels.catalogue import shipped_catalogue
from engine.kernels.conversion import Conversion
from engine.models.info import KernelPath

_PATHS, _STEP = 5, 200  # a source's paths take 0 to 100, 200 to 300 and so on
_BETWEEN_PATHS = [number for number in range(_PATHS * _STEP) if number % _STEP > 100]


def target_number(conversion: Conversion, paths: Sequence[KernelPath]) -> int:
    """Beta x 100 on the source's ``paths``. Any other kernel has a number of its own, between those."""
    place = paths.index(conversion.path) if conversion.path in paths else _PATHS
    target = conversion.target_kernel
    if place < _PATHS or target is None:
        return place % _PATHS * _STEP + round(conversion.beta * 100)
    listed = list(map(str, shipped_catalogue().entries))
    if target in listed:
        return _BETWEEN_PATHS[listed.index(target)]
    spare = _BETWEEN_PATHS[3 * 99 :]  # for the forms and the sites' kernels, which no list holds
    return spare[crc32(target.encode()) % len(spare)]
