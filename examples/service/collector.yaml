# For the OpenTelemetry Collector, beside the service: otelcol --config collector.yaml
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: 127.0.0.1:4317
      http:
        endpoint: 127.0.0.1:4318

processors:
  # When it refuses data, wavespan waits and sends it again from the capture.
  memory_limiter:
    check_interval: 1s
    limit_mib: 1024
  # Without a largest size, kernel spans make requests that a back end's 4 MiB limit refuses.
  batch:
    send_batch_size: 2000
    send_batch_max_size: 2000

exporters:
  debug:
    verbosity: normal
  # To see the traces, add your back end (Jaeger, Tempo, ...) here and to the pipelines.

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [debug]
    metrics:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [debug]
