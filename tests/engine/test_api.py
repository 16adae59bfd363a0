import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import engine
from engine.errors import DicomnodeError, NotConvertible
from tests.support import images
from tests.support.images import hounsfield, load


def test_arrays_and_datasets_agree_and_approach_the_real_kernel(ct):
    sources, real = load(ct, "train/ge-e0001/STANDARD", 2), load(ct, "train/ge-e0001/LUNG", 2)
    before = [images.encoded(source) for source in sources]
    hu, truth = (np.stack([hounsfield(image) for image in series]) for series in (sources, real))
    converted = engine.convert_array(hu, sources[0].PixelSpacing, source="standard", to="sharp")
    derived = np.stack([hounsfield(image) for image in engine.convert_datasets(sources, to="sharp")])
    assert np.abs(derived - converted).max() <= 0.501
    assert np.std(converted - truth) < np.std(hu - truth) / 2
    assert [images.encoded(source) for source in sources] == before


def test_one_slice_of_integers_with_a_padding_mask():
    hu = np.random.default_rng(0).integers(-100, 100, (40, 30), np.int16)[::-1]
    padding = np.tri(40, 30, -25, bool)
    result = engine.convert_array(hu, 0.7, source="B70f", beta=0.5, padding=padding)
    assert (result.shape, result.dtype) == (hu.shape, np.float32)
    assert (result[padding] == hu[padding]).all()
    assert result[~padding].std() < hu.std()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hu": np.zeros(5)}, "shape"),
        ({"hu": np.full((8, 8), np.nan)}, "NaN"),
        ({"spacing_mm": (1, 1, 5)}, "spacing_mm"),
        ({"spacing_mm": 0}, "spacing_mm"),
        ({"padding": np.zeros((3, 3))}, "padding has shape"),
        ({"beta": 0.5}, "one target"),
        ({"source": "B33f"}, "no conversion from siemens:B33f"),
        ({"body_part": "spien"}, "spine"),
    ],
)
def test_bad_arguments(changes, message):
    with pytest.raises(DicomnodeError, match=message):
        engine.convert_array(
            **{"hu": np.zeros((8, 8)), "spacing_mm": 1, "source": "STANDARD", "to": "sharp"} | changes
        )


def test_mixed_datasets_and_skips(ct):
    first, second = load(ct, count=2)
    mixed = [first, images.localizer(first), *load(ct, "test/siemens-a0002/B40f"), second]
    with pytest.raises(NotConvertible, match="localizer"):
        list(engine.convert_datasets(mixed, to="sharp"))
    skipped = []
    a, b, c = engine.convert_datasets(mixed, to="sharp", on_skip=lambda dataset, _: skipped.append(dataset))
    assert skipped == [mixed[1]]
    assert a.SeriesInstanceUID == c.SeriesInstanceUID != b.SeriesInstanceUID


def test_the_documented_examples_run(ct, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images.save("chest", *load(ct, count=2))
    page = (Path(__file__).parents[2] / "docs/python-api.md").read_text()
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, {})
    assert len(list(tmp_path.rglob("*.dcm"))) == 2


def test_planning_needs_no_torch():
    code = "import sys, engine.pipeline, engine.request; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
