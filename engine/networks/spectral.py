"""The spectral stage: a change of kernel as a radial frequency gain, in line pairs per centimetre."""

from collections.abc import Sequence

import torch
from scipy.fft import next_fast_len
from torch import Tensor, nn
from torch.nn import functional

from engine.models.info import KernelPath
from engine.networks.route import Route

KNOT_LP_CM = 0.2  # a curve is stored at multiples of this, and keeps its last value beyond them
KNOTS = 128
MARGIN = 16  # mirrored pixels, at least, that keep one edge of the image from wrapping onto the other
SOFTEN, SHARPEN = 0, 1


def radial_frequency(rows: Tensor, columns: Tensor, spacing_mm: Tensor) -> Tensor:
    """From cycles per pixel along each axis, (H,) and (W,), and spacing (N, 2), to lp/cm (N, H, W)."""
    per_cm = 10 / spacing_mm
    return torch.hypot(rows[:, None] * per_cm[:, 0, None, None], columns * per_cm[:, 1, None, None])


def knot_weights(lp_cm: Tensor) -> tuple[Tensor, Tensor]:
    """The knot below each frequency, and the share that the next knot has in its value."""
    position = (lp_cm / KNOT_LP_CM).clamp(max=KNOTS - 1)
    below = position.long().clamp(max=KNOTS - 2)
    share = position - below
    return below, torch.where(below == 0, share.square(), share)  # curves are flat at zero frequency


def spectral_response(curves: Tensor, spacing_mm: Tensor, shape: Sequence[int]) -> Tensor:
    """Spread curves (N, KNOTS) over the Fourier plane that `apply_response` uses for images of ``shape``."""
    height, width = (_padded(side) for side in shape)
    rows = torch.fft.fftfreq(height, device=curves.device)
    columns = torch.fft.rfftfreq(width, device=curves.device)
    below, share = knot_weights(radial_frequency(rows, columns, spacing_mm))
    index = below.flatten(1)
    response = torch.lerp(curves.gather(1, index), curves.gather(1, index + 1), share.flatten(1))
    return response.view_as(share)[:, None]


def confined(change: Tensor, spacing_mm: Tensor, shape: Sequence[int], reach_mm: float) -> Tensor:
    """Fade a response's effect out over the outer half of ``reach_mm``, and keep it at none for a flat image.

    The corners of a piecewise-linear curve would otherwise echo every edge faintly at 50 and 100 mm.
    """
    size = [_padded(side) for side in shape]
    rows, columns = (torch.fft.fftfreq(side, 1 / side, device=change.device) for side in size)
    mm = torch.hypot(rows[:, None] * spacing_mm[:, 0, None, None], columns * spacing_mm[:, 1, None, None])
    window = torch.sin(torch.pi * (1 - mm[:, None] / reach_mm).clamp(0, 0.5)).square()
    impulse = torch.fft.irfft2(change, s=size) * window
    impulse = impulse - window * (impulse.sum((2, 3), keepdim=True) / window.sum((2, 3), keepdim=True))
    response: Tensor = torch.fft.rfft2(impulse).real.contiguous()
    return response


def apply_response(images: Tensor, response: Tensor) -> Tensor:
    """Filter images (N, 1, H, W)."""
    height, width = images.shape[-2:]
    padded, top = _mirrored(images, -2)
    padded, left = _mirrored(padded, -1)
    filtered: Tensor = torch.fft.irfft2(torch.fft.rfft2(padded) * response, s=padded.shape[-2:])
    return filtered[..., top : top + height, left : left + width]


def _mirrored(images: Tensor, axis: int) -> tuple[Tensor, int]:
    """Extend an axis to its padded length, and say where the images now start.

    The mirror stands beyond the last pixel, as in a DCT-II. Torch's own stands on it, which rings.
    """
    side = images.shape[axis]
    before = (_padded(side) - side) // 2
    index = torch.arange(-before, _padded(side) - before, device=images.device) % (2 * side)
    index = torch.minimum(index, 2 * side - 1 - index)
    ends = images.index_select(axis, index[:before]), images.index_select(axis, index[before + side :])
    return torch.cat([ends[0], images, ends[1]], axis), before


def _padded(side: int) -> int:
    return next_fast_len(side + 2 * MARGIN, real=True)


class SpectralStage(nn.Module):
    """Gain curves for each path, leg and direction.

    A path has two legs, from sharp to its middle and from there to soft; one with no middle kernel uses the
    first alone. Sharpening has curves of its own, since inverting the softening gain would amplify rounding
    noise where the soft kernel left no signal. The log gain grows in proportion to the distance travelled, so
    it changes evenly with beta and is exactly zero from a kernel to itself.
    """

    stops: Tensor

    def __init__(self, paths: Sequence[KernelPath], reach_mm: float | None = None) -> None:
        super().__init__()
        self.reach_mm = reach_mm
        self.log_gain = nn.Parameter(torch.zeros(len(paths), 2, 2, KNOTS - 1))  # the gain at zero is 1
        stops = [[0, path.middle_position, 1] if path.middle else [0, 1, 2] for path in paths]
        self.register_buffer("stops", torch.tensor(stops, dtype=torch.float32), persistent=False)

    def curves(self, route: Route) -> Tensor:
        """The gain at each knot, (N, KNOTS)."""
        stops = self.stops[route.path]
        start, length = stops[:, :-1], stops.diff()  # (N, leg)
        source, target = (((at[:, None] - start) / length).clamp(0, 1) for at in (route.alpha, route.beta))
        travelled = torch.stack([target - source, source - target], dim=-1).relu()  # (N, leg, direction)
        log_gain = (travelled[..., None] * self.log_gain[route.path]).sum(dim=(1, 2))
        return functional.pad(log_gain, (1, 0)).exp()

    def change(self, curves: Tensor, spacing_mm: Tensor, shape: Sequence[int]) -> Tensor:
        """The response that gives what the gains ``curves`` (N, KNOTS) add to an image."""
        change = spectral_response(curves - 1, spacing_mm, shape)
        return change if self.reach_mm is None else confined(change, spacing_mm, shape, self.reach_mm)

    def forward(self, images: Tensor, route: Route) -> Tensor:
        """The stage's result on its own, for images (N, 1, H, W)."""
        change = self.change(self.curves(route), route.spacing_mm, images.shape[-2:])
        return images + apply_response(images, change)
