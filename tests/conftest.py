import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

# The workers inherit this. Each has one core, on which BLAS threads would only spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
gc.set_threshold(200_000)  # Numba and PyTensor allocate millions of objects that stay alive

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference_directory():
    """Reference data that is kept beside the repository, not in it."""
    directory = Path(__file__).parents[2] / "shared"
    if not directory.is_dir():
        pytest.skip("the reference data in ../shared is absent")
    return directory
