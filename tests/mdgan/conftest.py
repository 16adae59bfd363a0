import pytest
import torch

from tests.support.labelled import TINY, write_subjects
from trainer.mdgan.recipe import Recipe
from trainer.mdgan.run import train


@pytest.fixture(autouse=True, scope="package")
def _one_thread():
    """Networks this small only lose time to more."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="package")
def subjects(tmp_path_factory):
    return write_subjects(tmp_path_factory.mktemp("subjects"), {"ct": 3, "mr": 4, "pet": 1})


@pytest.fixture(scope="package")
def model(subjects, tmp_path_factory):
    return train(
        subjects, tmp_path_factory.mktemp("mdgan") / "tiny.safetensors", Recipe(**TINY, steps=240), "cpu"
    )
