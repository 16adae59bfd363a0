import pytest

from dicomnode.receiving.gaps import find_gaps


def numbered(positions):
    return list(enumerate(positions, 1))


@pytest.mark.parametrize(
    "slices",
    [
        [],
        numbered([0]),
        numbered([0, 50]),
        numbered([3, 1, 0, 2, 4]),
        [(1 + 4 * index, 5.0 * index) for index in range(9)],  # thinned evenly
        [(0, 0.625 * index) for index in range(9)],
        numbered([0, 2.5, 5, 7.5, 10, 15, 20, 25, 30]),  # thin slices, then thick ones
        numbered([0, 1, 2, 3] * 3),
        [(phase * 100 + index, index) for phase in range(3) for index in range(5)],
        [(None, None)] * 3,
    ],
)
def test_whole_series_have_no_gaps(slices):
    assert find_gaps(slices) is None


@pytest.mark.parametrize(
    ("slices", "words"),
    [
        (numbered([0, 1, 2, 4, 5, 6]), "1 gap in the slice positions, the first from 2 to 4 mm"),
        (numbered([0, 2, 3]), "from 0 to 2 mm"),
        (numbered([0, 1, 3, 4, 9, 10]), "2 gaps"),
        (
            [pair for pair in numbered([0, 1, 2, 3] * 2) if pair[0] != 6],
            "instance numbers, the first from 5 to 7",
        ),
    ],
)
def test_missing_slices_are_found(slices, words):
    assert words in find_gaps(slices)
