# promtool test rules monitoring/rules.test.yml
rule_files:
  - rules.yml
evaluation_interval: 1m

tests:
  - name: a queue at each number is spared, and two desks raise one alert
    interval: 1m
    input_series:
      - series: 'restante_unmuted_size{job="r", instance="a", vhost="/", queue="dead"}'
        values: 10 10 100 100 101 0
      - series: 'restante_unmuted_size{job="r", instance="b", vhost="/", queue="dead"}'
        values: 10 10 100 100 101 0
      - series: 'restante_new_letters{job="r", instance="a", vhost="/", queue="dead"}'
        values: 5 5 6 0 0 0
    promql_expr_test:
      - { eval_time: 1m, expr: ALERTS, exp_samples: [] }
      - { eval_time: 5m, expr: ALERTS, exp_samples: [] }
    alert_rule_test:
      - eval_time: 3m
        alertname: DeadLetterQueueGrowing
        exp_alerts:
          - exp_labels: { job: r, vhost: /, queue: dead, severity: warning }
            exp_annotations:
              summary: dead in / has 100 dead letters
              description: "`restante letters groups` shows their causes."
      - { eval_time: 3m, alertname: DeadLetterQueueLarge, exp_alerts: [] }
      - { eval_time: 4m, alertname: DeadLetterQueueGrowing, exp_alerts: [] }
      - eval_time: 4m
        alertname: DeadLetterQueueLarge
        exp_alerts:
          - exp_labels: { job: r, vhost: /, queue: dead, severity: critical }
            exp_annotations:
              summary: dead in / has 101 dead letters
              description: "`restante letters groups` shows their causes."
      - eval_time: 3m
        alertname: DeadLettersArriving
        exp_alerts:
          - exp_labels: { job: r, vhost: /, queue: dead, severity: critical }
            exp_annotations:
              summary: dead in / gets 6 dead letters a minute
              description: "`restante letters groups --since 10m` shows their causes."

  - name: a healthy desk raises nothing, and each fault raises its own alert
    interval: 1m
    input_series:
      - { series: 'up{job="r", instance="a"}', values: 1+0x30 }
      - { series: 'up{job="r", instance="gone"}', values: 1 1 0+0x28 }
      - { series: 'up{job="other", instance="x"}', values: 0+0x30 }
      - { series: 'restante_build_info{job="r", instance="gone", version="1"}', values: 1 1 }
      - { series: 'restante_broker_up{job="r", instance="a"}', values: 1+0x30 }
      - { series: 'restante_ledger_up{job="r", instance="a"}', values: 1+0x30 }
      - { series: 'restante_stopped_intakes{job="r", instance="a"}', values: 0 0 1+0x28 }
      - { series: 'restante_broker_up{job="r", instance="cut off"}', values: 1 1 0+0x28 }
      - { series: 'restante_ledger_up{job="r", instance="cut off"}', values: 1 1 0+0x28 }
      - { series: 'restante_stopped_intakes{job="r", instance="cut off"}', values: 0 0 1+0x28 }
      - { series: 'restante_unrouted_letters{job="r", instance="a"}', values: 0 0 1+0x28 }
      - { series: 'restante_sends_behind_seconds{job="r", instance="a"}', values: 60+0x30 }
      - { series: 'restante_scheduled_behind_seconds{job="r", instance="a"}', values: 0 0 61+0x28 }
      - { series: 'rabbitmq_alarms_free_disk_space_watermark{job="r", instance="a"}', values: 0 0 1+0x28 }
      - { series: 'rabbitmq_alarms_memory_used_watermark{job="r", instance="a"}', values: 0 0 1+0x28 }
      - { series: 'rabbitmq_alarms_memory_used_watermark{job="other", instance="x"}', values: 1+0x30 }
      - { series: 'restante_ledger_used_bytes{job="r", instance="a"}', values: 79 79 80+0x28 }
      - { series: 'restante_ledger_max_bytes{job="r", instance="a"}', values: 100+0x30 }
      - { series: 'restante_notices_waiting{job="r", instance="a", receiver="slack"}', values: 0 0 1+0x28 }
      - { series: 'restante_notices_dropped_total{job="r", instance="a", receiver="email"}', values: 0 0 1+0x28 }
    promql_expr_test:
      - { eval_time: 1m, expr: ALERTS, exp_samples: [] }
      - eval_time: 25m
        expr: count by (alertname, instance, receiver) (ALERTS{alertstate="firing"})
        exp_samples:
          - { labels: '{alertname="DeadLettersUnrouted"}', value: 1 }
          - { labels: '{alertname="RestanteBehind"}', value: 1 }
          - { labels: '{alertname="RestanteDown", instance="gone"}', value: 1 }
          - { labels: '{alertname="RestanteBrokerUnreachable", instance="cut off"}', value: 1 }
          - { labels: '{alertname="RestanteLedgerUnreachable", instance="cut off"}', value: 1 }
          - { labels: '{alertname="RestanteIntakeStopped", instance="a"}', value: 1 }
          - { labels: '{alertname="RestanteLowOnDisk", instance="a"}', value: 1 }
          - { labels: '{alertname="RestanteLowOnMemory", instance="a"}', value: 1 }
          - { labels: '{alertname="RestanteLedgerFilling"}', value: 1 }
          - { labels: '{alertname="RestanteNoticesFailing", instance="a", receiver="slack"}', value: 1 }
          - { labels: '{alertname="RestanteNoticesFailing", instance="a", receiver="email"}', value: 1 }
