# Prometheus alert rules for Restante. The first group repeats the desk's own alerts with their default numbers: use
# either it or a [[notify]]. It has no shares by source queue, and no `regressed`.
# The second is for when the desk may be unable to tell you itself.
#
# Desks that share a ledger report the same figures, hence `max by`.
groups:
  - name: restante-letters
    rules:
      - alert: DeadLetterQueueGrowing
        expr: max by (job, vhost, queue) (restante_unmuted_size) > 10 <= 100
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.queue }} in {{ $labels.vhost }} has {{ $value }} dead letters"
          description: "`restante letters groups` shows their causes."
      - alert: DeadLetterQueueLarge
        expr: max by (job, vhost, queue) (restante_unmuted_size) > 100
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.queue }} in {{ $labels.vhost }} has {{ $value }} dead letters"
          description: "`restante letters groups` shows their causes."
      - alert: DeadLettersArriving
        expr: max by (job, vhost, queue) (max_over_time(restante_new_letters[2m])) > 5
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.queue }} in {{ $labels.vhost }} gets {{ $value }} dead letters a minute"
          description: "`restante letters groups --since 10m` shows their causes."
      - alert: DeadLettersUnrouted
        expr: max by (job) (restante_unrouted_letters) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} dead letters had no route"
          description: "`restante doctor` names the broken route and its fix."
      - alert: RestanteBehind
        expr: max by (job) ({__name__=~"restante_(sends|scheduled)_behind_seconds"}) > 60
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "Retries or scheduled messages are {{ $value | humanizeDuration }} late"

  - name: restante-health
    rules:
      - alert: RestanteDown
        # Whatever its job is called: a target that was Restante within the last day.
        expr: up == 0 and on (job, instance) max_over_time(restante_build_info[1d])
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Restante at {{ $labels.instance }} does not answer"
      - alert: RestanteBrokerUnreachable
        expr: restante_broker_up == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Restante at {{ $labels.instance }} cannot reach its broker"
          description: "`restante status` says why."
      - alert: RestanteLedgerUnreachable
        expr: restante_ledger_up == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Restante at {{ $labels.instance }} cannot reach its ledger, so letters wait in the broker"
          description: "`restante status` says why."
      - alert: RestanteIntakeStopped
        expr: restante_stopped_intakes > 0 and restante_broker_up == 1 and restante_ledger_up == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Restante at {{ $labels.instance }} cannot take letters from {{ $value }} of its queues"
          description: "`restante status` says which, and why."
      - alert: RestanteLowOnDisk
        expr: rabbitmq_alarms_free_disk_space_watermark == 1 and on (job, instance) restante_broker_up
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Restante at {{ $labels.instance }} is low on disk, and blocks publishers"
          description: "Make room on the disk, or consume, purge or delete queues."
      - alert: RestanteLowOnMemory
        # The alarm is lifted on trial now and then.
        expr: max_over_time(rabbitmq_alarms_memory_used_watermark[2m]) == 1 and on (job, instance) restante_broker_up
        labels:
          severity: critical
        annotations:
          summary: "Restante at {{ $labels.instance }} is low on memory, and blocks publishers"
          description: "Raise `broker.memory_limit`, or look for what has grown: connections, queues, unacknowledged messages."
      - alert: RestanteLedgerFilling
        expr: max by (job) (restante_ledger_used_bytes / restante_ledger_max_bytes) >= 0.8
        labels:
          severity: warning
        annotations:
          summary: "The ledger is {{ $value | humanizePercentage }} full"
          description: "Replay, discard or prune letters, or raise `ledger.max_size`."
      - alert: RestanteNoticesFailing
        expr: min_over_time(restante_notices_waiting[10m]) > 0 or increase(restante_notices_dropped_total[30m]) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Alerts do not reach the receiver {{ $labels.receiver }}"
          description: "`restante alerts receivers` shows the error."
