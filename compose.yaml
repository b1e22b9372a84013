# One node with its servers and monitoring, on one machine. docs/operating/install.md shows how to make
# the .env file that holds the three secrets. Ports are published on loopback only.
name: hongbao

services:
  hongbao:
    build: .
    restart: unless-stopped
    stop_grace_period: 40s
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    ports: ["127.0.0.1:8080:8080"]
    environment:
      HONGBAO_API_KEY: ${HONGBAO_API_KEY:?set it in .env, as docs/operating/install.md shows}
      HONGBAO_POSTGRES_URL: postgres://hongbao@postgres:5432/hongbao?sslmode=disable
      # Outside the URL, a password needs no escaping.
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env, as docs/operating/install.md shows}
      HONGBAO_REDIS_URL: redis://redis:6379
      HONGBAO_KAFKA_BROKERS: kafka:9092
      HONGBAO_ADMIN_LISTEN: ":8081"
      HONGBAO_CURRENCIES: ${HONGBAO_CURRENCIES:-CNY}
      # For "docker compose exec hongbao hongbao bench".
      HONGBAO_URL: http://127.0.0.1:8080
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}
      kafka: {condition: service_healthy}

  postgres:
    image: postgres:17
    restart: unless-stopped
    shm_size: 256mb
    environment:
      POSTGRES_USER: hongbao
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env, as docs/operating/install.md shows}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the server that sets up a new database listens on its socket only.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, hongbao]
      interval: 3s
      retries: 40

  # Redis and Kafka need no volume: the node refills both from Postgres.
  redis:
    image: redis:7.4
    restart: unless-stopped
    command: [redis-server, --save, ""]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 3s
      retries: 20

  kafka:
    image: apache/kafka:3.9.1
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_LOG_RETENTION_HOURS: "6"
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/9092"]
      interval: 3s
      retries: 40

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in .env, as docs/operating/install.md shows}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - ./deploy/compose/grafana-datasources.yml:/etc/grafana/provisioning/datasources/hongbao.yml:ro
      - ./deploy/compose/grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/hongbao.yml:ro
      - ./deploy/grafana-dashboard.json:/etc/grafana/dashboards/hongbao.json:ro
      - grafana:/var/lib/grafana

volumes:
  postgres:
  prometheus:
  grafana:
