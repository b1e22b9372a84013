# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 30s

tests:
  - name: nothing fires just short of its threshold
    interval: 30s
    input_series:
      - { series: 'hongbao_claims_total{outcome="failed"}', values: 0+4x20 }
      - { series: 'hongbao_claims_total{outcome="won"}', values: 0+100x20 }
      - { series: 'hongbao_claims_total{outcome="sold_out"}', values: 0+9900x20 }
      - { series: 'up{job="hongbao",instance="a"}', values: 1x20 }
      - { series: 'hongbao_batch_failures_total', values: 3x20 }
      - { series: 'hongbao_payout_lag_seconds', values: 50x20 }
      - { series: 'hongbao_consumer_lag_events{consumer="projections",instance="a"}', values: 30000x20 }
      - { series: 'hongbao_consumer_lag_events{consumer="projections",instance="b"}', values: 30000x20 }
      - { series: 'hongbao_saga_oldest_age_seconds', values: 300x20 }
      - { series: 'hongbao_tasks_stuck{kind="webhook"}', values: 2 2 0x30 }
      - { series: 'hongbao_tasks_parked{kind="webhook"}', values: 0x20 }
      - { series: 'hongbao_parked_records', values: 0x20 }
      - { series: 'hongbao_bus_refilled_events_total{consumer="sagas"}', values: 0 500x20 }
      - { series: 'hongbao_saga_duration_seconds_count{outcome="reversed"}', values: 0+4x20 }
      - { series: 'hongbao_saga_duration_seconds_count{outcome="paid"}', values: 0+96x20 }
      - { series: 'hongbao_degradation_active{level="1"}', values: 0x20 }
      - { series: 'hongbao_degradation_active{level="2"}', values: 0x20 }
      - { series: 'hongbao_degradation_active{level="3"}', values: 0x20 }
      - { series: 'hongbao_http_panics_total', values: 0x20 }
      - { series: 'hongbao_bus_panics_total{consumer="sagas"}', values: 1x20 }
      - { series: 'hongbao_job_runs_total{name="purge",outcome="failed"}', values: 0x20 }
      - { series: 'hongbao_reload_stale', values: 0x20 }
      - { series: 'hongbao_recovery_hold', values: 0 1 0x20 }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{alertstate="firing"}[10m])', eval_time: 10m, exp_samples: [] }

  - name: each alert fires once its fault has lasted, and not before
    interval: 30s
    input_series:
      - { series: 'hongbao_claims_total{outcome="failed"}', values: 0+6x20 }
      - { series: 'hongbao_claims_total{outcome="won"}', values: 0+100x20 }
      - { series: 'hongbao_claims_total{outcome="sold_out"}', values: 0+9900x20 }
      - { series: 'up{job="hongbao",instance="a"}', values: 0x20 }
      - { series: 'hongbao_batch_failures_total', values: 0+1x20 }
      - { series: 'hongbao_payout_lag_seconds', values: 61x20 }
      - { series: 'hongbao_consumer_lag_events{consumer="projections",instance="a"}', values: 60000x20 }
      - { series: 'hongbao_consumer_lag_events{consumer="projections",instance="b"}', values: 60000x20 }
      - { series: 'hongbao_saga_oldest_age_seconds', values: 601x20 }
      - { series: 'hongbao_tasks_stuck{kind="webhook"}', values: 2x30 }
      - { series: 'hongbao_tasks_parked{kind="webhook"}', values: 1x20 }
      - { series: 'hongbao_parked_records', values: 1x20 }
      - { series: 'hongbao_bus_refilled_events_total{consumer="sagas"}', values: 0+10x20 }
      - { series: 'hongbao_saga_duration_seconds_count{outcome="reversed"}', values: 0+6x20 }
      - { series: 'hongbao_saga_duration_seconds_count{outcome="paid"}', values: 0+94x20 }
      - { series: 'hongbao_degradation_active{level="1"}', values: 1x20 }
      - { series: 'hongbao_degradation_active{level="2"}', values: 1x20 }
      - { series: 'hongbao_degradation_active{level="3"}', values: 1x20 }
      - { series: 'hongbao_http_panics_total', values: 0x20 }
      - { series: 'hongbao_bus_panics_total{consumer="sagas"}', values: 0 1x20 }
      - { series: 'hongbao_job_runs_total{name="purge",outcome="failed"}', values: 0 1x20 }
      - { series: 'hongbao_reload_stale', values: 1x20 }
      - { series: 'hongbao_recovery_hold', values: 1x20 }
    alert_rule_test:
      - { alertname: HongbaoRecoveryHold, eval_time: 30s, exp_alerts: [] }
      - alertname: HongbaoRecoveryHold
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: page }
            exp_annotations: { summary: "The ledger may have lost history, and holds outbound money until an operator resumes it.", runbook: "docs/operating/runbook.md#hongbaorecoveryhold" }
      - { alertname: HongbaoClaimSuccessLow, eval_time: 150s, exp_alerts: [] }
      - alertname: HongbaoClaimSuccessLow
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: page, action: rollback }
            exp_annotations: { summary: "Under 99.95% of claims are answered without a failure.", runbook: "docs/operating/runbook.md#hongbaoclaimsuccesslow" }
      - { alertname: HongbaoNodeDown, eval_time: 30s, exp_alerts: [] }
      - alertname: HongbaoNodeDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: page, job: hongbao, instance: a }
            exp_annotations: { summary: "A node does not answer scrapes.", runbook: "docs/operating/runbook.md#hongbaonodedown" }
      - { alertname: HongbaoCommitsFailing, eval_time: 90s, exp_alerts: [] }
      - alertname: HongbaoCommitsFailing
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: page }
            exp_annotations: { summary: "Transactions on Postgres keep failing.", runbook: "docs/operating/runbook.md#hongbaocommitsfailing" }
      - { alertname: HongbaoPayoutsLagging, eval_time: 90s, exp_alerts: [] }
      - alertname: HongbaoPayoutsLagging
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: page }
            exp_annotations: { summary: "Events have waited over a minute for the sagas.", runbook: "docs/operating/runbook.md#hongbaopayoutslagging" }
      - { alertname: HongbaoConsumerLagging, eval_time: 270s, exp_alerts: [] }
      - alertname: HongbaoConsumerLagging
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: ticket, consumer: projections }
            exp_annotations: { summary: "A consumer is over 50,000 events behind the log.", runbook: "docs/operating/runbook.md#hongbaoconsumerlagging" }
      - { alertname: HongbaoSagaStuck, eval_time: 30s, exp_alerts: [] }
      - alertname: HongbaoSagaStuck
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: page }
            exp_annotations: { summary: "A payout has been unfinished for over ten minutes.", runbook: "docs/operating/runbook.md#hongbaosagastuck" }
      - { alertname: HongbaoTasksStuck, eval_time: 570s, exp_alerts: [] }
      - alertname: HongbaoTasksStuck
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: ticket, kind: webhook }
            exp_annotations: { summary: "Tasks keep failing and are being retried.", runbook: "docs/operating/runbook.md#hongbaotasksstuck" }
      - { alertname: HongbaoTasksParked, eval_time: 30s, exp_alerts: [] }
      - alertname: HongbaoTasksParked
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: ticket, kind: webhook }
            exp_annotations: { summary: "Tasks wait for an operator.", runbook: "docs/operating/runbook.md#hongbaotasksparked" }
      - { alertname: HongbaoRecordsParked, eval_time: 30s, exp_alerts: [] }
      - alertname: HongbaoRecordsParked
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations: { summary: "Kafka delivered records that are no events.", runbook: "docs/operating/runbook.md#hongbaorecordsparked" }
      - { alertname: HongbaoKafkaBypassed, eval_time: 270s, exp_alerts: [] }
      - alertname: HongbaoKafkaBypassed
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: ticket, consumer: sagas }
            exp_annotations: { summary: "A consumer reads from Postgres because Kafka does not deliver.", runbook: "docs/operating/runbook.md#hongbaokafkabypassed" }
      - { alertname: HongbaoCompensationsHigh, eval_time: 270s, exp_alerts: [] }
      - alertname: HongbaoCompensationsHigh
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations: { summary: "Over 5% of payouts are reversed.", runbook: "docs/operating/runbook.md#hongbaocompensationshigh" }
      - { alertname: HongbaoReadsShed, eval_time: 270s, exp_alerts: [] }
      - alertname: HongbaoReadsShed
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations: { summary: "L1 is on, so lists are refused.", runbook: "docs/operating/runbook.md#hongbaoreadsshed" }
      - { alertname: HongbaoRedisSpared, eval_time: 90s, exp_alerts: [] }
      - alertname: HongbaoRedisSpared
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: page }
            exp_annotations: { summary: "L2 is on, so reads go to Postgres.", runbook: "docs/operating/runbook.md#hongbaoredisspared" }
      - { alertname: HongbaoAdmissionSlowed, eval_time: 30s, exp_alerts: [] }
      - alertname: HongbaoAdmissionSlowed
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: page }
            exp_annotations: { summary: "L3 is on, so claims and sends are admitted slowly.", runbook: "docs/operating/runbook.md#hongbaoadmissionslowed" }
      - { alertname: HongbaoPanics, eval_time: 30s, exp_alerts: [] }
      - alertname: HongbaoPanics
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations: { summary: "Code has panicked.", runbook: "docs/operating/runbook.md#hongbaopanics" }
      - { alertname: HongbaoJobFailed, eval_time: 30s, exp_alerts: [] }
      - alertname: HongbaoJobFailed
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: ticket, name: purge }
            exp_annotations: { summary: "A scheduled job has failed.", runbook: "docs/operating/runbook.md#hongbaojobfailed" }
      - { alertname: HongbaoRulesRefused, eval_time: 270s, exp_alerts: [] }
      - alertname: HongbaoRulesRefused
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations: { summary: "The rules in force are not those at their source.", runbook: "docs/operating/runbook.md#hongbaorulesrefused" }
