import pytensor
import pytest


@pytest.fixture(autouse=True)
def _disable_compilation():
    """Densities at a few points are quicker to interpret than to compile."""
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield
