"""The ``kernels:`` section: names and curves that a site adds to the catalogue."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, ValidationInfo

from dicomnode.settings.base import Mistake, Section
from dicomnode.settings.document import Document
from dicomnode.settings.validation import TopLevel, validate
from engine.kernels.catalogue import Catalogue, shipped_catalogue
from engine.kernels.names import parse_kernel
from engine.kernels.site import KernelName, SiteKernel, repeated_name


class KernelSetting(SiteKernel, Section):
    """Another name for a known kernel, or a curve."""


def _once_each(written: object) -> object:
    if isinstance(written, dict) and (name := repeated_name(written)):
        raise Mistake("expected each kernel once, and an earlier line spells this one another way", name)
    return written


def _into_the_context(site: dict[str, KernelSetting], info: ValidationInfo) -> dict[str, KernelSetting]:
    """The rules are read later, and check their kernels against this catalogue."""
    catalogue = shipped_catalogue().extended(site)
    for name, given in site.items():
        if given.same_as and parse_kernel(given.same_as) in catalogue.aliases:
            raise Mistake("expected a kernel's own name, not one that has a same_as too", name, "same_as")
    if info.context is not None:
        info.context["catalogue"] = catalogue
    return site


SiteKernels = Annotated[
    dict[KernelName, KernelSetting], BeforeValidator(_once_each), AfterValidator(_into_the_context)
]


class _OnlyKernels(TopLevel, extra="ignore"):
    kernels: SiteKernels = {}  # noqa: RUF012 - pydantic copies it


def load_catalogue(file: Path | None) -> Catalogue:
    """The catalogue with the ``kernels:`` of a file, such as the node's configuration."""
    site = {} if file is None else validate(_OnlyKernels, Document(file)).kernels
    return shipped_catalogue().extended(site)
