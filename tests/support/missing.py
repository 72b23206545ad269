import os

import pytest


def missing(reason):
    """Skip the test for want of something that cannot be fetched. In CI, fail it."""
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)
