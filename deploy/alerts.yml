# Each alert has an entry in docs/operating/runbook.md and a case in alerts_test.yml.
groups:
  - name: hongbao
    rules:
      - alert: HongbaoClaimSuccessLow
        expr: 1 - sum(rate(hongbao_claims_total{outcome="failed"}[1m])) / sum(rate(hongbao_claims_total[1m])) < 0.9995
        for: 3m
        labels: { severity: page, action: rollback }
        annotations:
          summary: Under 99.95% of claims are answered without a failure.
          runbook: docs/operating/runbook.md#hongbaoclaimsuccesslow

      - alert: HongbaoNodeDown
        expr: up{job="hongbao"} == 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: A node does not answer scrapes.
          runbook: docs/operating/runbook.md#hongbaonodedown

      - alert: HongbaoCommitsFailing
        expr: sum(rate(hongbao_batch_failures_total[1m])) > 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: Transactions on Postgres keep failing.
          runbook: docs/operating/runbook.md#hongbaocommitsfailing

      - alert: HongbaoRecoveryHold
        expr: max(hongbao_recovery_hold) > 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: The ledger may have lost history, and holds outbound money until an operator resumes it.
          runbook: docs/operating/runbook.md#hongbaorecoveryhold

      - alert: HongbaoPayoutsLagging
        expr: max(hongbao_payout_lag_seconds) > 60
        for: 2m
        labels: { severity: page }
        annotations:
          summary: Events have waited over a minute for the sagas.
          runbook: docs/operating/runbook.md#hongbaopayoutslagging

      - alert: HongbaoConsumerLagging
        expr: max by (consumer) (hongbao_consumer_lag_events) > 50000
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: A consumer is over 50,000 events behind the log.
          runbook: docs/operating/runbook.md#hongbaoconsumerlagging

      - alert: HongbaoSagaStuck
        expr: max(hongbao_saga_oldest_age_seconds) > 600
        for: 1m
        labels: { severity: page }
        annotations:
          summary: A payout has been unfinished for over ten minutes.
          runbook: docs/operating/runbook.md#hongbaosagastuck

      - alert: HongbaoTasksStuck
        expr: max by (kind) (hongbao_tasks_stuck) > 0
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: Tasks keep failing and are being retried.
          runbook: docs/operating/runbook.md#hongbaotasksstuck

      - alert: HongbaoTasksParked
        expr: max by (kind) (hongbao_tasks_parked) > 0
        for: 1m
        labels: { severity: ticket }
        annotations:
          summary: Tasks wait for an operator.
          runbook: docs/operating/runbook.md#hongbaotasksparked

      - alert: HongbaoRecordsParked
        expr: max(hongbao_parked_records) > 0
        for: 1m
        labels: { severity: ticket }
        annotations:
          summary: Kafka delivered records that are no events.
          runbook: docs/operating/runbook.md#hongbaorecordsparked

      - alert: HongbaoKafkaBypassed
        expr: sum by (consumer) (rate(hongbao_bus_refilled_events_total[1m])) > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: A consumer reads from Postgres because Kafka does not deliver.
          runbook: docs/operating/runbook.md#hongbaokafkabypassed

      - alert: HongbaoCompensationsHigh
        expr: sum(rate(hongbao_saga_duration_seconds_count{outcome="reversed"}[5m])) / sum(rate(hongbao_saga_duration_seconds_count[5m])) > 0.05
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: Over 5% of payouts are reversed.
          runbook: docs/operating/runbook.md#hongbaocompensationshigh

      - alert: HongbaoReadsShed
        expr: max(hongbao_degradation_active{level="1"}) == 1
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: L1 is on, so lists are refused.
          runbook: docs/operating/runbook.md#hongbaoreadsshed

      - alert: HongbaoRedisSpared
        expr: max(hongbao_degradation_active{level="2"}) == 1
        for: 2m
        labels: { severity: page }
        annotations:
          summary: L2 is on, so reads go to Postgres.
          runbook: docs/operating/runbook.md#hongbaoredisspared

      - alert: HongbaoAdmissionSlowed
        expr: max(hongbao_degradation_active{level="3"}) == 1
        for: 1m
        labels: { severity: page }
        annotations:
          summary: L3 is on, so claims and sends are admitted slowly.
          runbook: docs/operating/runbook.md#hongbaoadmissionslowed

      - alert: HongbaoPanics
        expr: >-
          sum(increase(hongbao_http_panics_total[10m])) > 0
          or sum(increase(hongbao_command_panics_total[10m])) > 0
          or sum(increase(hongbao_saga_panics_total[10m])) > 0
          or sum(increase(hongbao_bus_panics_total[10m])) > 0
        for: 1m
        labels: { severity: ticket }
        annotations:
          summary: Code has panicked.
          runbook: docs/operating/runbook.md#hongbaopanics

      - alert: HongbaoJobFailed
        expr: sum by (name) (increase(hongbao_job_runs_total{outcome="failed"}[1h])) > 0
        for: 1m
        labels: { severity: ticket }
        annotations:
          summary: A scheduled job has failed.
          runbook: docs/operating/runbook.md#hongbaojobfailed

      - alert: HongbaoRulesRefused
        expr: max(hongbao_reload_stale) == 1
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: The rules in force are not those at their source.
          runbook: docs/operating/runbook.md#hongbaorulesrefused
