# Prometheus alerts on the metrics that `wavespan record --otlp` and `send --follow` send.
# The names are those that Prometheus's OTLP receiver and the Collector's exporters give them.
# Set the thresholds from your own work: the longest healthy kernel, and the longest healthy rest.
groups:
  - name: wavespan
    rules:
      - alert: GpuKernelHung
        expr: wavespan_kernel_oldest_age_seconds > 30
        labels:
          severity: page
        annotations:
          summary: A kernel of {{ $labels.instance }} on GPU {{ $labels.hw_id }} does not end.
          action: Run `wavespan summary DIR --section unfinished` on its capture to see which.

      - alert: GpuIdle
        expr: wavespan_gpu_busy_ratio < 0.01
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} holds GPU {{ $labels.hw_id }}, but hardly uses it."
          action: Run `wavespan summary DIR --last 1m` on its capture to see what the host does.

      # A reason has no series until its first loss, which increase() alone would miss.
      - alert: WavespanLosesRecords
        expr: >-
          increase(wavespan_losses_total[5m]) > 0
          or (wavespan_losses_total > 0 unless wavespan_losses_total offset 5m)
        labels:
          severity: warning
        annotations:
          summary: Records of {{ $labels.instance }} are lost as {{ $labels.wavespan_reason }}.
          action: Look the reason up in wavespan's docs/losses.md.
