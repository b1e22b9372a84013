# Settings of hongbao. Each key is a flag: "hongbao serve --help" lists them all.
# Other commands take this file too, as in:
#   hongbao keys list --config /etc/hongbao/hongbao.yaml

# The three servers are required.
#postgres-url: postgres://hongbao:PASSWORD@127.0.0.1:5432/hongbao
#redis-url: redis://127.0.0.1:6379
#kafka-brokers: ["127.0.0.1:9092"]

# The API. Before it leaves loopback, give it a certificate or a proxy that has one.
listen: 127.0.0.1:8080
#tls-cert: /etc/hongbao/cert.pem
#tls-key: /etc/hongbao/key.pem
#grpc-listen: 127.0.0.1:8082

# /metrics and /debug/pprof/ take no key. Keep them on loopback or a private network.
admin-listen: 127.0.0.1:8081

roles: [api, relay, projections, sagas]
log-level: info

# Give every node the same values for the rest.
time-zone: Asia/Shanghai
#currencies: [CNY, COIN]
#rules: /etc/hongbao/rules.yaml

# The app's endpoint. Make the secret with: echo "whsec_$(openssl rand -base64 32)"
#webhook-url: http://127.0.0.1:9000/hongbao
#webhook-secret: SECRET

# Signed checkpoints of the log. "hongbao audit keygen FILE" makes the key.
#checkpoint-key: /etc/hongbao/checkpoint.key
#checkpoint-dir: /var/lib/hongbao/checkpoints
