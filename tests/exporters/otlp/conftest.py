import pytest


@pytest.fixture
def otlp_env(monkeypatch):
    def set_variables(**values):
        for name, value in values.items():
            monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", str(value))

    return set_variables
