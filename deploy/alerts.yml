# Prometheus rules for `unbottle produce`, `apply` and `relay`, each with `--listen`.
# They expect the scrape job to be named "unbottle". Adjust the thresholds to your
# disks and your needs; docs/runbook.md says what to do.
groups:
  - name: unbottle
    rules:
      - alert: UnbottleProcessDown
        expr: up{job="unbottle"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. If it exited with 4, restarting will not help."

      # Standbys are fine as long as one producer works. A namespace whose
      # producers have vanished from the scrape is remembered for a day.
      - alert: UnbottleNoProducer
        expr: |
          group by (unbottle_namespace) (last_over_time(unbottle_producer_phase[1d]))
          unless group by (unbottle_namespace) (unbottle_producer_phase{phase=~"streaming|copying"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Nothing publishes {{ $labels.unbottle_namespace }}, so its slot keeps the source's WAL."

      - alert: UnbottleProducerStalled
        expr: |
          increase(unbottle_producer_marks_total[5m]) == 0
          and ignoring (phase) unbottle_producer_phase{phase=~"streaming|copying"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The producer of {{ $labels.unbottle_namespace }} writes no marks: Kafka is slow, or a transaction is very large."

      - alert: UnbottleTableLeftOut
        expr: unbottle_producer_tables_left_out > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} tables of {{ $labels.unbottle_namespace }} are not published; `unbottle status` says which, and why."

      - alert: UnbottleBackfillStalled
        expr: unbottle_producer_tables_stalled > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The backfills of {{ $value }} tables of {{ $labels.unbottle_namespace }} cannot begin or end; `unbottle status` says why."

      - alert: UnbottleSlotGrowing
        expr: max by (unbottle_namespace) (unbottle_producer_retained_bytes) > 10 * 1024^3
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The slot of {{ $labels.unbottle_namespace }} holds back {{ $value | humanize1024 }}B of WAL."

      - alert: UnbottleSlotNearLimit
        expr: unbottle_producer_spare_bytes < unbottle_producer_retained_bytes / 3
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Postgres will invalidate the slot of {{ $labels.unbottle_namespace }} after {{ $value | humanize1024 }}B more."

      - alert: UnbottleNoSink
        expr: |
          group by (unbottle_namespace, sink) (last_over_time(unbottle_sink_active[1d]))
          unless group by (unbottle_namespace, sink) (unbottle_sink_active == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No process applies sink {{ $labels.sink }} of {{ $labels.unbottle_namespace }}."

      - alert: UnbottleSinkWaiting
        expr: unbottle_sink_waiting == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Sink {{ $labels.sink }} waits for DDL on its target, a lock there or a snapshot; `unbottle status` says which."

      - alert: UnbottleSinkLagging
        expr: unbottle_sink_lag_seconds > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Sink {{ $labels.sink }} is {{ $value | humanizeDuration }} behind the source."

      - alert: UnbottleNoRelay
        expr: |
          group by (unbottle_namespace, relay) (last_over_time(unbottle_relay_active[1d]))
          unless group by (unbottle_namespace, relay) (unbottle_relay_active == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No process runs relay {{ $labels.relay }} of {{ $labels.unbottle_namespace }}."

      - alert: UnbottleRelayLagging
        expr: unbottle_relay_lag_seconds > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Relay {{ $labels.relay }} is {{ $value | humanizeDuration }} behind the source."

      - alert: UnbottleStreamSilent
        expr: time() - unbottle_consumer_head_timestamp_seconds > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} sees no new marks: the producer is down, or Kafka is out of reach."

      - alert: UnbottleRetrying
        expr: |
          increase(unbottle_producer_retries_total[10m]) > 10
          or increase(unbottle_sink_retries_total[10m]) > 10
          or increase(unbottle_relay_retries_total[10m]) > 10
          or increase(unbottle_consumer_retries_total[10m]) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps failing and trying again; its log names the cause."
