import pytest
from typer.testing import CliRunner

from dicomnode.cli import app
from tests.support.synthetic import write_series


@pytest.fixture(scope="session")
def exams(tmp_path_factory):
    """soft/, middle/ and sharp/ hold different patients; pairs/ holds three more, in both end kernels."""
    root = tmp_path_factory.mktemp("secret-exams")
    for first, (role, kernel) in zip(
        (1, 4, 7), {"soft": "B30f", "middle": "B50f", "sharp": "B70f"}.items(), strict=True
    ):
        for patient in range(first, first + 3):
            write_series(root / role, patient, kernel)
    for patient in (10, 11, 12):
        for kernel in ("B30f", "B70f"):
            write_series(root / "pairs" / str(patient) / kernel, patient, kernel, slices=2)
    return root


@pytest.fixture
def dicomnode():
    """Run a command in this process. An error that the user would see is raised."""

    def run(*arguments):
        result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result

    return run
