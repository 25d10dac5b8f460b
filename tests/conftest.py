import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def outside_data():
    """Third-party test data, which is not part of the repository."""
    folder = os.environ.get("TALLY_TEST_DATA")
    if not folder:
        pytest.skip("TALLY_TEST_DATA is not set")
    return Path(folder)
