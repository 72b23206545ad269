"""What a release made public stays, and nothing becomes public by accident."""

import json

import pytest

from support.promises import SURFACE, surface

PROMISED = json.loads(SURFACE.read_text())


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    return surface(tmp_path_factory.mktemp("surface"))


def test_nothing_that_was_promised_is_gone(today):
    assert all(PROMISED.values())
    assert [name for sort in PROMISED for name in PROMISED[sort] if name not in today[sort]] == []


def test_all_that_is_public_was_promised_on_purpose(today):
    new = [name for sort in today for name in today[sort] if name not in PROMISED[sort]]
    assert new == [], "if these are to stay for good, run: python -m support.promises"
