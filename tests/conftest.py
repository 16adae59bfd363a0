import pytest
from hypothesis import settings

from tests.support.needs import ct_folder

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def ct():
    """The folder of real CT: train/, test/, unpaired/, odd/ and phantoms/."""
    return ct_folder()
