import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from engine.errors import NotConvertible
from engine.kernels.names import Kernel, kernel_of, parse_kernel, parse_maker
from tests.support.images import item


@pytest.mark.parametrize(
    ("written", "manufacturer", "expected", "kind"),
    [
        ("Br38f\\3", "SIEMENS", "siemens:Br38f", "soft"),
        (["Br38f", "3"], "Siemens Healthineers", "siemens:Br38f", "soft"),
        ("['Br38f', '3']", "SIEMENS", "siemens:Br38f", "soft"),
        ("59 .21.B50s", "SIEMENS", "siemens:B50s", "sharp"),
        ("b70F", "", "siemens:B70f", "sharp"),
        ("HR68H", "", "siemens:Hr68h", "sharp"),
        ("J30s\\2", "SIEMENS", "siemens:J30s", "soft"),
        ("T20s", "SIEMENS", "siemens:T20s", None),
        ("Tr20f", "SIEMENS", "siemens:Tr20f", None),
        ("fc13-h ", "TOSHIBA", "canon:FC13", "soft"),
        ("FC56", "Canon Medical Systems", "canon:FC56", "sharp"),
        ("FC30", "TOSHIBA_MEC", "canon:FC30", "sharp"),
        ("FC41", "", "canon:FC41", "soft"),
        ("FL03", "TOSHIBA", "canon:FL03", None),
        ("BODY FILTER/STANDARD", "GE MEDICAL SYSTEMS", "ge:STANDARD", "soft"),
        ("BODY FILTER/STANDARD", "", "ge:STANDARD", "soft"),
        ("STD+", "GE HealthCare", "ge:STD+", "soft"),
        ("Bone Plus", "GE", "ge:BONEPLUS", "sharp"),
        ("HD Lung", "GE", "ge:HDLUNG", "sharp"),
        ("STANDARD#", "GE", "ge:STANDARD#", "soft"),
        ("ge:soft", "SIEMENS", "ge:SOFT", "soft"),
        ("ub", "Philips Medical Systems", "philips:UB", "soft"),
        ("YB", "", "philips:YB", "sharp"),
        ("h_vsharp_c", "UIH", "uih:H_VSHARP_C", "sharp"),
        ("B_SOFT_B", "Shanghai United Imaging", "uih:B_SOFT_B", "soft"),
        ("toshiba:fc17", "", "canon:FC17", "soft"),
        # One maker's name means nothing on another's scanner.
        ("Lung", "Neusoft Medical", "neusoft-medical:LUNG", None),
        ("STANDARD", "Philips", "philips:STANDARD", None),
        ("my  kernel", "", "unknown:MY KERNEL", None),
    ],
)
def test_names(written, manufacturer, expected, kind):
    kernel = parse_kernel(written, manufacturer)
    assert (str(kernel), kernel.kind) == (expected, kind)


def test_a_maker_is_a_whole_word():
    assert parse_maker("Image Gear") == "image-gear"


@pytest.mark.parametrize("header", [item(), item(ConvolutionKernel=""), item(ConvolutionKernel=" ")])
def test_an_absent_kernel_is_not_guessed(header):
    header.Manufacturer, header.SeriesDescription = "SIEMENS", "Thorax 5.0 B40f"
    with pytest.raises(NotConvertible, match="--from"):
        kernel_of(header)


KERNELS = st.one_of(
    st.builds(Kernel, st.just("siemens"), st.from_regex(r"[BHIJQU][rlvf]?[1-9][0-9][fsh]", fullmatch=True)),
    st.builds(Kernel, st.just("canon"), st.from_regex(r"FC[0-9]{2}", fullmatch=True)),
    st.builds(Kernel, st.just("ge"), st.sampled_from(["SOFT", "STANDARD", "STD+", "LUNG", "BONEPLUS"])),
    st.builds(Kernel, st.just("philips"), st.sampled_from(["A", "B", "L", "YA", "YF", "UB"])),
)


@given(
    KERNELS,
    st.sampled_from([str.upper, str.lower, str.swapcase]),
    st.sampled_from(["{}", " {} ", "{}\\3", "['{}', '2']", "['{}']"]),
    st.booleans(),
)
def test_case_padding_and_strength_never_matter(kernel, case, wrapping, maker_known):
    assert parse_kernel(wrapping.format(case(kernel.name)), kernel.maker * maker_known) == kernel


PRINTABLE = st.text(st.characters(min_codepoint=32, max_codepoint=126), max_size=20)


@given(PRINTABLE, PRINTABLE)
def test_any_name_reads_back_as_itself(written, manufacturer):
    try:
        kernel = parse_kernel(written, manufacturer)
    except NotConvertible:
        assume(False)
    assert parse_kernel(str(kernel)) == kernel
