"""The ``self_check:`` section."""

from typing import Annotated

from pydantic import Field

from dicomnode.settings.base import Section


class SelfCheck(Section):
    """What the node does when an exam reaches it in two kernels."""

    enabled: bool = True  # convert a few slices, compare them with the real ones, and report a rise
    slices: Annotated[int, Field(ge=1, le=20)] = 3  # how many, in each direction
    keep_exams: Annotated[int, Field(ge=0, le=1000)] = 0  # keep slices of this many exams for `calibrate`
