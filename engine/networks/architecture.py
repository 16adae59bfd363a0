"""The shape of a generator, as stored in a model file, and the two presets."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, model_validator

Preset = Literal["default", "paper"]
Block = tuple[PositiveInt, ...]  # the output channels of each convolution at one scale


class Architecture(BaseModel):
    """A polyphase *window* is the side, in finer-scale pixels, of a convolution over the polyphase stack.

    The paper's 3x3 convolution of the four phases has a window of 6; a 1x1 one has a window of 2.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    spectral: bool  # whether a spectral stage comes before the U-Net
    encoder: tuple[Block, ...]  # finest scale first; the last block is the bottleneck
    decoder: tuple[Block, ...]  # coarsest scale first
    stem_window: Literal[2, 4, 6] | None  # None: the first block works at full resolution
    pooling_window: Literal[2, 4, 6] | None  # None: max pooling, as in a plain U-Net
    skip: Literal["concatenate", "add"]
    statistics: Literal["instance", "code"]  # what AdaIN normalises by: the slice's own, or the code's
    split: bool = True  # separate source and target code generators (eq. 10), or one for the target (eq. 8)
    reach_mm: float | None = Field(default=None, gt=0)  # beyond which the spectral stage has no effect
    smooth: bool = False  # Hardswish after AdaIN, and image levels centred; else the paper's LeakyReLU
    field: bool = (
        False  # whether the correction may vary across the field of view; it is then zero where flat
    )
    marks_padding: bool = False  # whether the U-Net is told where the field of view ends
    resamples: bool = False  # whether the U-Net sees unusual pixel sizes on a grid of a size that it learned
    own_weights: bool = False  # whether each path and direction adds weights of its own to the shared ones

    @model_validator(mode="after")
    def _check_blocks(self) -> Self:
        if len(self.decoder) != len(self.encoder) - 1 or not all((*self.encoder, *self.decoder)):
            raise ValueError("expected one decoder block fewer than encoder blocks, and no empty block")
        return self

    @property
    def stride(self) -> int:
        """Image sides are padded to a multiple of this."""
        return int(2 ** (len(self.decoder) + (self.stem_window is not None)))


def preset(name: Preset, width: int | None = None, *, paired: bool = False) -> Architecture:
    """Build a preset with ``width`` channels at its finest scale: normally 16, or the paper's 64.

    Pairs can teach the default generator more than unpaired images can, so it is larger for them.
    """
    if name == "paper":
        widths = [(width or 64) * 2**scale for scale in range(5)]
        return Architecture(
            spectral=False,
            encoder=((widths[0], widths[0]), *((channels // 2, channels) for channels in widths[1:])),
            decoder=tuple((channels, channels) for channels in reversed(widths[:-1])),
            stem_window=None,
            pooling_window=6,
            skip="concatenate",
            statistics="instance",
        )
    width = width or 16
    return Architecture(
        spectral=True,
        encoder=((width,), (2 * width,) * (3 if paired else 2)),
        decoder=((width,),),
        stem_window=4,
        pooling_window=2,
        skip="add",
        statistics="code",
        reach_mm=22.0 if paired else None,
        smooth=paired,
        field=paired,
        marks_padding=paired,
        resamples=paired,
        own_weights=paired,
    )
