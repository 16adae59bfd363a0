"""Where the example configurations and the training recipes are."""

from pathlib import Path


def config_folder() -> Path:
    """Return ``config/``, which is inside the package in a wheel and beside it in a checkout."""
    package = Path(__file__).parent
    return package / "config" if (package / "config").is_dir() else package.parent / "config"
