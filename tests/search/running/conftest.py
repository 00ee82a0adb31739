import sys

import pytest


@pytest.fixture(autouse=True)
def fresh_token():
    """Ray reads its token once in each process, and these tests meet several clusters in one."""
    if "ray" in sys.modules:
        sys.modules["ray"]._raylet.AuthenticationTokenLoader.instance().reset_cache()
