from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """Other people's scans and tables, which lie beside the checkout and are not part of it."""
    if not (SHARED / "data").is_dir():
        pytest.skip("the reference data is not beside this checkout")
    return SHARED
