import shutil

import numpy as np
import pytest
import torch

from tests.support.synthetic import write_series
from trainer.data import patches
from trainer.data.pairs import load_pairs
from trainer.data.splits import folds, hold_out
from trainer.data.store import SliceStore
from trainer.errors import DataError
from trainer.training.inputs import load_training_data
from trainer.training.recipe import Recipe


@pytest.fixture
def store():
    with SliceStore() as opened:
        yield opened


def cohort(store, patients, slices=5):
    blank = np.zeros((4, 4), np.float32)
    return [store.add([blank], blank > 0, (1, 1), name) for name in patients for _ in range(slices)]


def patients_of(groups):
    return {item.patient for items in groups.values() for item in items}


@pytest.mark.parametrize("seed", range(5))
def test_no_patient_is_on_both_sides_of_a_split_even_across_domains(store, seed):
    groups = {0.0: cohort(store, "abcdef"), 1.0: cohort(store, "defgh")}
    split = hold_out(groups, 0.2, seed)
    assert split.by_patient
    assert all(split.held_out.values())
    assert not patients_of(split.train) & patients_of(split.held_out)
    dealt = folds(groups, 3, seed)
    assert sorted(name for fold in dealt for name in patients_of(fold.held_out)) == list("abcdefgh")
    assert not any(patients_of(fold.train) & patients_of(fold.held_out) for fold in dealt)


def test_a_single_patient_gives_up_slices_and_cannot_be_cross_validated(store):
    groups = {0.0: cohort(store, "a", 20)}
    split = hold_out(groups, 0.1, 0)
    assert (len(split.train[0]), len(split.held_out[0]), split.by_patient) == (18, 2, False)
    with pytest.raises(DataError, match="needs 2 patients of each kernel; found 1"):
        folds(groups, 2, 0)


def test_patches_are_flipped_every_way_with_both_images_in_step(store):
    ramp = np.add.outer(100 * np.arange(90), np.arange(80)).astype(np.float32)
    item = store.add([ramp, ramp + 7], ramp < 0, (0.5, 0.9), "a")
    batch = patches.sample([item] * 200, 40, 4, np.random.default_rng(0), torch.device("cpu"), anywhere=1)
    assert batch.hu.shape == (200, 2, 48, 48)
    assert (batch.hu[:, 1] - batch.hu[:, 0] == 7).all()
    down, across = batch.hu[:, 0, 1, 0] - batch.hu[:, 0, 0, 0], batch.hu[:, 0, 0, 1] - batch.hu[:, 0, 0, 0]
    assert len(set(zip(down.tolist(), across.tolist(), strict=True))) == 4
    assert batch.spacing_mm[0].tolist() == pytest.approx([0.5, 0.9])
    assert batch.valid[:, :, 4:-4, 4:-4].all()
    assert set(batch.valid.sum((1, 2, 3)).tolist()) == {
        40 * 40,
        40 * 44,
        44 * 44,
    }  # a margin counts at an image's edge


def test_slices_live_in_a_file_without_a_name(tmp_path):
    with SliceStore(tmp_path) as store:
        (item,) = cohort(store, "a", 1)
        assert not item.planes.flags.owndata
        assert item.planes.base is store.mapping()
        assert not list(tmp_path.iterdir())


def test_pairs_are_found_in_real_exams_though_uids_and_names_differ(ct, store):
    pairs = load_pairs([ct / "train/toshiba-chest-phantom", ct / "train/siemens-a0002"], store, print)
    assert {pair: len(items) for pair, items in pairs.items()} == {
        ("canon:FC13", "canon:FC51"): 2,
        ("siemens:B40f", "siemens:B70f"): 10,
    }


def test_another_acquisition_at_the_same_place_is_no_pair(tmp_path, store):
    write_series(tmp_path / "soft", 1, "B30f")
    write_series(tmp_path / "sharp", 1, "B70f", anatomy=2)
    with pytest.raises(DataError, match="found no pairs among the 8 slices"):
        load_pairs([tmp_path], store, print)


def test_copies_strays_and_damaged_files_are_left_out_and_named(exams, tmp_path, store):
    messy = shutil.copytree(exams / "soft", tmp_path / "soft")
    first, second, *_ = sorted(messy.iterdir())
    shutil.copy(first, messy / "copy")
    second.write_bytes(second.read_bytes()[:-5000])
    (messy / "README.txt").write_text("a viewer's notes")
    said = []
    data = load_training_data(Recipe(soft=messy, sharp=exams / "sharp"), store, said.append)
    assert len(data.groups[1.0]) == 11
    assert "not a DICOM file" in said[0]
    assert second.name in said[1]


@pytest.mark.parametrize(
    ("roles", "complaint"),
    [
        ({"soft": "empty", "sharp": "sharp"}, "no axial CT images in .*empty: it is empty"),
        ({"soft": "pairs", "sharp": "sharp"}, "mixed kernels .*B30f .*B70f|mixed kernels .*B70f .*B30f"),
        ({"soft": "sharp", "sharp": "soft"}, "soft and sharp look swapped"),
        ({"soft": "middle", "middle": "soft", "sharp": "sharp"}, "soft and middle look swapped"),
        ({"soft": "soft", "sharp": "soft"}, "the same kernel in two domains"),
    ],
)
def test_wrong_input_is_named(exams, store, roles, complaint):
    (exams / "empty").mkdir(exist_ok=True)
    with pytest.raises(DataError, match=complaint):
        load_training_data(Recipe(**{role: exams / name for role, name in roles.items()}), store, print)


def test_middle_position_is_measured_unless_it_is_given(exams, store):
    folders = {role: exams / role for role in ("soft", "middle", "sharp")}
    true_position = (0.7**2 - 0.45**2) / (0.85**2 - 0.45**2)  # Gaussian blurs add in their variances
    assert load_training_data(Recipe(**folders), store, print).paths[0].middle_position == pytest.approx(
        true_position, abs=0.06
    )
    assert set(load_training_data(Recipe(**folders, middle_position=0.3), store, print).groups) == {0, 0.3, 1}


def test_domains_of_different_body_parts_are_named(ct, store):
    said = []
    recipe = Recipe(soft=ct / "test/philips-a0126/B", sharp=ct / "test/philips-head-phantom/YA")
    load_training_data(recipe, store, said.append)
    assert "philips:YA, head; philips:B, chest" in said[0]
