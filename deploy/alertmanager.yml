# Every alert goes to a chat bot. A falling success rate also starts a rollback job.
# Replace both URLs. Each receiver gets Alertmanager's standard webhook JSON.
route:
  receiver: chat
  group_by: [alertname]
  group_wait: 15s
  repeat_interval: 1h
  routes:
    - matchers: ['action="rollback"']
      receiver: rollback
      continue: true
      # The call is repeated while the alert lasts. The job must do nothing unless a release is recent.
      repeat_interval: 24h
    - receiver: chat

inhibit_rules:
  # A rollback cures no overload, database outage or recovery hold, and it takes nodes away.
  - source_matchers: ['alertname=~"HongbaoAdmissionSlowed|HongbaoCommitsFailing|HongbaoRecoveryHold"']
    target_matchers: ['action="rollback"']

receivers:
  - name: chat
    webhook_configs:
      - url: http://127.0.0.1:8060/chat-bot
        send_resolved: true
  - name: rollback
    webhook_configs:
      - url: http://127.0.0.1:8061/jobs/hongbao-rollback
        send_resolved: false
