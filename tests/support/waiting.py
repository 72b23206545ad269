import time

#: Longer than any step takes on a loaded machine.
PATIENCE_SECONDS = 120


def eventually(condition, timeout=PATIENCE_SECONDS):
    """Return the condition's first true result."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result
