"""What the flags and variables resolve to. Nothing is sent here."""

from urllib.parse import urlsplit

import pytest

from wavespan.exporters.otlp.destination import Routes, destinations
from wavespan.exporters.otlp.options import SendOptions, Signal
from wavespan.exporters.otlp.policy import Policy
from wavespan.exporters.otlp.transport.proxy import is_direct
from wavespan.schemas.errors import InputError


def resolved(**options):
    options = SendOptions(**options)
    return destinations(options, Policy.of(options))


def test_endpoints_follow_the_standard(otlp_env):
    otlp_env(TRACES_ENDPOINT="http://spans.invalid/custom")
    assert list(map(str, resolved().values())) == ["http://spans.invalid/custom"]
    otlp_env(ENDPOINT="https://all.invalid:1/base/", METRICS_TIMEOUT=5, TIMEOUT=2000)
    assert [(str(each), each.timeout_s) for each in resolved().values()] == [
        ("http://spans.invalid/custom", 2),
        ("https://all.invalid:1/base/v1/metrics", 0.005),
    ]
    flagged = resolved(endpoint="http://flag.invalid/v1/traces")
    assert str(flagged[Signal.METRICS]) == "http://flag.invalid/v1/metrics"
    assert resolved(endpoint="a.invalid:1", protocol="grpc")[Signal.TRACES].url.scheme == "https"
    otlp_env(INSECURE="TRUE")
    assert resolved(endpoint="a.invalid:1", protocol="grpc")[Signal.TRACES].url.scheme == "http"


@pytest.mark.parametrize(("insecure", "scheme"), [("true", "http"), ("", "https")])
def test_the_grpc_scheme_chooses_the_protocol(insecure, scheme, otlp_env):
    otlp_env(TRACES_ENDPOINT="grpc://a.invalid:4317", TRACES_INSECURE=insecure)
    otlp_env(METRICS_ENDPOINT="http://b.invalid/m", PROTOCOL="http/json")
    assert [(each.protocol, str(each)) for each in resolved().values()] == [
        ("grpc", f"{scheme}://a.invalid:4317"),
        ("http/json", "http://b.invalid/m"),
    ]
    assert {each.protocol for each in resolved(endpoint="GRPC://c.invalid:1").values()} == {"grpc"}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "thrift"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "deflate"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "10s"),
        ("OTEL_EXPORTER_OTLP_TRACES_TIMEOUT", "-1"),
        ("OTEL_EXPORTER_OTLP_TRACES_HEADERS", "s3cret"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "key=s3cret%0D%0Amore"),
        ("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "both"),
        ("OTEL_TRACES_SAMPLER", "xray"),
        ("OTEL_TRACES_SAMPLER_ARG", "10%"),
        ("OTEL_TRACES_SAMPLER_ARG", "10"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "nan"),
        ("OTEL_ATTRIBUTE_COUNT_LIMIT", "many"),
        ("OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT", "1k"),
        ("OTEL_SDK_DISABLED", "1"),
    ],
)
def test_a_bad_value_is_named_once_and_counts_as_unset(name, value, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_traceidratio")
    options = SendOptions("http://a.invalid")
    usual = Routes.of(options)
    monkeypatch.setenv(name, value)
    routes = Routes.of(options).checked()
    assert routes.destinations == usual.destinations
    assert vars(routes.policy) | {"warnings": ()} == vars(usual.policy)
    [warning] = routes.notes
    assert warning.startswith(name) and "ignored" in warning and "s3cret" not in warning


def test_a_bad_value_gives_way_to_the_general_one_and_spares_its_neighbours(otlp_env):
    otlp_env(TRACES_TIMEOUT="2s", TIMEOUT=3000, HEADERS="a=1,oops,b-bin=2,c=3")
    spans = resolved(endpoint="grpc://a.invalid:1")[Signal.TRACES]
    assert (spans.timeout_s, spans.headers) == (3, {"a": "1", "c": "3"})


def test_a_timeout_that_looks_like_seconds_holds_with_a_warning(otlp_env):
    otlp_env(TIMEOUT=10)
    routes = Routes.of(SendOptions("http://a.invalid"))
    assert routes.destinations[Signal.TRACES].timeout_s == 0.01
    [warning] = routes.notes
    assert "only 10 ms" in warning and "as seconds" in warning


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ENDPOINT", "collector.invalid:4318"),
        ("ENDPOINT", "http://a.invalid:port"),
        ("ENDPOINT", "http://a.invalid/\udcff"),
        ("CERTIFICATE", "missing.pem"),
    ],
)
def test_a_bad_address_or_file_is_never_replaced_by_a_default(name, value, otlp_env):
    otlp_env(**{"ENDPOINT": "http://a.invalid", name: value})
    with pytest.raises(InputError, match=f"OTEL_EXPORTER_OTLP_{name}"):
        resolved()
    assert Routes.of(SendOptions()).destinations == {}


def test_one_signals_bad_address_spares_the_other(otlp_env):
    otlp_env(ENDPOINT="http://a.invalid", TRACES_ENDPOINT="nonsense")
    routes = Routes.of(SendOptions())
    assert (list(routes.destinations), len(routes.faults)) == ([Signal.METRICS], 1)


@pytest.mark.parametrize(
    "flags",
    [
        {"endpoint": "a.invalid:4318"},
        {"endpoint": "grpc://a.invalid:1", "protocol": "http/json"},
        {"endpoint": "grpc://a.invalid:1", "headers": ("key-bin=1",)},
        {"headers": ("key",)},
    ],
)
def test_a_bad_flag_is_refused_whatever_the_environment(flags, monkeypatch):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    with pytest.raises(InputError, match=r"^--(endpoint|header)"):
        Routes.of(SendOptions(**flags))


@pytest.mark.parametrize("named", ["TRACES", "METRICS", "PROFILES", "LOGS"])
@pytest.mark.parametrize("secret", ["--header", "HEADERS", "CLIENT_CERTIFICATE"])
def test_credentials_go_only_where_the_user_pointed(named, secret, otlp_env):
    otlp_env(**{f"{named}_ENDPOINT": "https://vendor.invalid/own"})
    if secret != "--header":
        otlp_env(**{secret: "key=1" if secret == "HEADERS" else __file__})
    routes = Routes.of(SendOptions(headers=("key=1",) * (secret == "--header"), profiles=True))
    assert {signal.name: str(each) for signal, each in routes.destinations.items()} == (
        {} if named == "LOGS" else {named: "https://vendor.invalid/own"}
    )
    said = routes.faults if named == "LOGS" else routes.notes
    assert len(said) == 3 - len(routes.destinations)
    assert all("Set OTEL_EXPORTER_OTLP_" in each for each in said)


def test_without_credentials_spans_keep_their_default(otlp_env):
    otlp_env(METRICS_ENDPOINT="http://a.invalid/m")
    assert str(resolved()[Signal.TRACES]) == "http://localhost:4318/v1/traces"


@pytest.mark.parametrize(
    ("no_proxy", "direct", "proxied"),
    [
        ("", ["localhost:1", "a.localhost", "127.3.2.1", "[::1]:1", "0.0.0.0"], ["a.invalid"]),
        ("192.0.2.0/25, 2001:db8::/32", ["192.0.2.9:1", "[2001:db8::1]"], ["192.0.2.200"]),
        ("a.invalid:4317,192.0.2.1:80", ["a.invalid:4317", "192.0.2.1"], ["a.invalid:4318"]),
        ("[2001:db8::1]:4317", ["[2001:db8::1]:4317"], ["[2001:db8::1]:4318"]),
        (".a.invalid,*.B.invalid", ["x.a.invalid:1", "x.b.invalid."], ["xa.invalid"]),
        ("a.invalid,*", ["b.invalid"], []),
    ],
)
def test_no_proxy_takes_names_ports_and_ranges(no_proxy, direct, proxied, monkeypatch):
    monkeypatch.delenv("NO_PROXY", raising=False)
    monkeypatch.setenv("no_proxy", no_proxy)
    hosts = direct + proxied
    assert [host for host in hosts if is_direct(urlsplit(f"http://{host}"))] == direct
