import pytest

from support.cli import run
from support.missing import missing


@pytest.fixture(scope="session")
def new_namespaces():
    """The words that run a command as PID 1 of a container that shares this machine's files."""
    words = ("unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc")
    refusal = run("sh", "-c", '"$@" true', "sh", *words, status=None)
    if refusal.returncode:
        missing(f"this machine allows no namespaces: {refusal.stderr.strip()}")
    return words
