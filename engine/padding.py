"""Filling the pixels outside the field of view, so that filtering leaves no ring at its edge."""

import numpy as np
from numpy.typing import NDArray


class PaddingFiller:
    """Gives each padding pixel the value of the nearest real one. The slices of a series share the search."""

    def __init__(self) -> None:
        self._last: tuple[NDArray[np.bool_], NDArray[np.intp]] | None = None

    def nearest(self, padding: NDArray[np.bool_]) -> NDArray[np.intp]:
        """For each pixel of a slice (H, W), the flat index of the pixel to take its value from."""
        last = self._last
        if last is None or not np.array_equal(last[0], padding):
            last = self._last = (padding.copy(), _nearest(padding))
        return last[1]

    def fill(self, hu: NDArray[np.float32], padding: NDArray[np.bool_]) -> NDArray[np.float32]:
        return hu.take(self.nearest(padding))


def _nearest(padding: NDArray[np.bool_]) -> NDArray[np.intp]:
    if padding.all() or not padding.any():
        return np.arange(padding.size).reshape(padding.shape)
    from scipy.ndimage import distance_transform_edt  # slow to import, and many scanners never pad

    rows, columns = distance_transform_edt(padding, return_distances=False, return_indices=True)
    nearest: NDArray[np.intp] = np.ravel_multi_index((rows, columns), padding.shape)
    return nearest
