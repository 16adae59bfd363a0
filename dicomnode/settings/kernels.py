"""The ``kernels:`` section: names and curves that a site adds to the catalogue."""

from pathlib import Path
from typing import Annotated

from pydantic import ValidationInfo, ValidatorFunctionWrapHandler, WrapValidator

from dicomnode.settings.base import Mistake, Section
from dicomnode.settings.document import Document
from dicomnode.settings.validation import TopLevel, validate
from engine.kernels.catalogue import Catalogue, shipped_catalogue
from engine.kernels.names import parse_kernel
from engine.kernels.site import KernelName, SiteKernel, repeated_name


class KernelSetting(SiteKernel, Section):
    """Another name for a known kernel, or a curve."""


def _into_the_context(
    written: dict[str, object], read: ValidatorFunctionWrapHandler, info: ValidationInfo
) -> dict[str, KernelSetting]:
    """The rules are read later, and check their kernels against this catalogue."""
    site: dict[str, KernelSetting] = read(written)
    if repeated := repeated_name(written):
        raise Mistake("expected each kernel once, and an earlier line spells this one another way", repeated)
    catalogue = shipped_catalogue().extended(site)
    for name, given in zip(written, site.values(), strict=True):
        if given.same_as and parse_kernel(given.same_as) in catalogue.aliases:
            raise Mistake("expected a kernel's own name, not one that has a same_as too", name, "same_as")
    if info.context is not None:
        info.context["catalogue"] = catalogue
    return site


SiteKernels = Annotated[dict[KernelName, KernelSetting], WrapValidator(_into_the_context)]


class _OnlyKernels(TopLevel, extra="ignore"):
    kernels: SiteKernels = {}  # noqa: RUF012 - pydantic copies it


def load_catalogue(file: Path | None) -> Catalogue:
    """The catalogue with the ``kernels:`` of a file, such as the node's configuration."""
    site = {} if file is None else validate(_OnlyKernels, Document(file)).kernels
    return shipped_catalogue().extended(site)
