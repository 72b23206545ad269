import pytest

from support.store import Store


@pytest.fixture
def store():
    running = Store()
    yield running
    if running.process.returncode is None:
        running.kill()
