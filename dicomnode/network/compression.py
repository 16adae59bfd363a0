"""Lossless compression of a converted image. It is decoded again, and used only if no value has changed."""

import numpy as np
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate
from pydicom.pixels.utils import pixel_array

from dicomnode.network.errors import Unsendable

_BY_GDCM = (
    uid.JPEGLosslessSV1,
    uid.RLELossless,
)  # pydicom has no encoder for one, and a slow one for the other


def compress(dataset: Dataset, syntax: uid.UID) -> None:
    pixels = pixel_array(dataset)
    if syntax in _BY_GDCM:
        dataset.PixelData = encapsulate([_encode_with_gdcm(dataset, syntax)])
        dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
        dataset.file_meta.TransferSyntaxUID = syntax
    else:
        dataset.compress(syntax, generate_instance_uid=False)
    if not np.array_equal(pixel_array(dataset), pixels):
        raise Unsendable(f"{syntax.name} would change its values")


def _encode_with_gdcm(dataset: Dataset, syntax: uid.UID) -> bytes:
    import gdcm

    writer = gdcm.ImageWriter()  # it owns the image, which must not be made alone
    image = writer.GetImage()
    image.SetNumberOfDimensions(2)
    image.SetDimensions((dataset.Columns, dataset.Rows, 1))
    grey = gdcm.PhotometricInterpretation.GetPIType(dataset.PhotometricInterpretation)
    image.SetPhotometricInterpretation(gdcm.PhotometricInterpretation(grey))
    image.SetTransferSyntax(gdcm.TransferSyntax(gdcm.TransferSyntax.ExplicitVRLittleEndian))
    bits = (dataset.BitsAllocated, dataset.BitsStored, dataset.HighBit, dataset.PixelRepresentation)
    image.SetPixelFormat(gdcm.PixelFormat(dataset.SamplesPerPixel, *bits))
    element = gdcm.DataElement(gdcm.Tag(0x7FE0, 0x0010))
    element.SetByteStringValue(dataset.PixelData)
    image.SetDataElement(element)
    change = gdcm.ImageChangeTransferSyntax()
    change.SetTransferSyntax(gdcm.TransferSyntax(gdcm.TransferSyntax.GetTSType(str(syntax))))
    change.SetInput(image)
    if not change.Change():
        raise Unsendable(f"it cannot be encoded as {syntax.name}")
    fragment = change.GetOutput().GetDataElement().GetSequenceOfFragments().GetFragment(0)
    return bytes(fragment.GetByteValue().GetBuffer().encode("utf-8", "surrogateescape"))
