import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def public_data():
    default = Path(__file__).parents[3] / "shared" / "data"
    folder = Path(os.environ.get("ULLAGE_DATA", default))
    if not (folder / "models").is_dir():
        pytest.skip(f"no public model configs in {folder}; set ULLAGE_DATA")
    return folder
