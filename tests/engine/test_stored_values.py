"""Seeded round trips: what is stored reads back as the Hounsfield units and padding that went in."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from engine.kernels.conversion import Conversion
from engine.models.info import read_model_info
from engine.pipeline import plan_series
from engine.reading import read_slices
from engine.writing.image import Template
from tests.support.images import item

SHAPE = (3, 5)


@st.composite
def sources(draw):
    signed, bits = draw(st.booleans()), draw(st.sampled_from([12, 16]))
    values = st.integers(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if signed else st.integers(0, 2**bits - 1)
    stored = draw(arrays(np.int16 if signed else np.uint16, SHAPE, elements=values))
    dataset = item(
        SOPInstanceUID="1.2.3",
        Rows=SHAPE[0],
        Columns=SHAPE[1],
        BitsAllocated=16,
        BitsStored=bits,
        PixelRepresentation=int(signed),
        PixelSpacing=[0.5, 0.5],
        RescaleSlope=draw(st.sampled_from([1, 1, 0.5, 0.3, 10])),
        RescaleIntercept=draw(st.sampled_from([0, -1000, -1024, -1024.5, -8192, -32768])),
        PixelData=stored.tobytes(),
    )
    first = int(stored[0, 0])
    limits = draw(st.sampled_from([(), (first,), (first, first - 40 if first > 100 else first + 40)]))
    for keyword, value in zip(("PixelPaddingValue", "PixelPaddingRangeLimit"), limits, strict=False):
        dataset.add_new(keyword, "SS" if signed else "US", value)
    return read_slices(dataset)[0]


def round_trip(source, hu):
    model = read_model_info()
    plan = plan_series(source.header, model, Conversion(model.paths[0], 1, 0))
    return read_slices(Template(plan).derive(source, hu).dataset())[0]


@given(sources())
def test_unchanged_pixels_come_back(source):
    result = round_trip(source, source.hu)
    assert (result.padding == source.padding).all()
    # An enclosed pixel with a padding value is part of the image, and is stored just beside that value.
    low, high = source.declared_padding or (np.inf, -np.inf)
    enclosed = ~source.padding & (source.hu >= low - 0.01) & (source.hu <= high + 0.01)
    moved = np.abs(result.hu - source.hu)
    assert (moved[enclosed] <= result.rescale[0] * 1.5 + high - low).all()
    assert (moved[~enclosed] <= result.rescale[0] * 1.5).all()
    if source.rescale[0] == result.rescale[0] == 1 and source.rescale[1] == result.rescale[1]:
        assert not moved[~enclosed].any()


@given(sources(), arrays(np.float32, SHAPE, elements=st.floats(-1500, 70000, width=32)))
def test_overshoot_is_rounded_and_never_wraps_or_clips(source, hu):
    result = round_trip(source, hu)
    low, high = result.declared_padding or (0, 0)
    assert (result.padding == source.padding).all()
    assert (np.abs(result.hu - hu)[~source.padding] <= result.rescale[0] * 1.5 + high - low).all()


@given(sources())
def test_a_pixel_that_lands_on_the_padding_value_is_not_padding(source):
    value = np.mean(source.declared_padding or -3000)
    assert (round_trip(source, np.full(SHAPE, value, np.float32)).padding == source.padding).all()
