# See docs/deploy.md. In this folder:
#   docker compose up                         the example, or the folder named by MODELS
#   docker compose --profile replicas up      also two replicas behind a proxy, with Valkey
#   docker compose --profile monitoring up    also Prometheus and Grafana
name: snoek

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  restart: unless-stopped

x-settings: &settings
  SNOEK_API_KEY: ${SNOEK_API_KEY:-}
  SNOEK_ADMIN_KEY: ${SNOEK_ADMIN_KEY:-}
  # Every port is published on the host's loopback alone. Set a key before you change that.
  SNOEK_ALLOW_UNAUTHENTICATED: "true"
  # Once it knows a name, a server with no key refuses other domains, as it does on loopback.
  SNOEK_ALLOW_HOST: ${SNOEK_ALLOW_HOST:-snoek}
  SNOEK_NAME: ${SNOEK_NAME:-}

x-server: &server
  <<: *confined
  build: ..
  volumes:
    - type: bind
      source: ${MODELS:-../examples/models}
      target: /models
      read_only: true
    - kernels:/var/cache/snoek
  stop_grace_period: 35s # the server gives accepted work 30 s

x-replica: &replica
  <<: *server
  profiles: [replicas]
  environment:
    <<: *settings
    SNOEK_STORE: redis://:${VALKEY_PASSWORD:-}@valkey:6379
  networks: [default, store]
  depends_on: [valkey]

services:
  snoek:
    <<: *server
    environment: *settings
    ports:
      - "127.0.0.1:${SNOEK_HTTP_PORT:-8000}:8000"
      - "127.0.0.1:${SNOEK_GRPC_PORT:-8001}:8001"

  replica-1: *replica
  replica-2: *replica

  proxy:
    <<: *confined
    profiles: [replicas]
    image: haproxy:3.0-alpine
    environment:
      DNS: 127.0.0.11:53 # Docker's own, which knows a replica's address after it restarts
      LISTEN_HTTP: :8080
      LISTEN_GRPC: :8081
      REPLICA_1_HTTP: replica-1:8000
      REPLICA_1_GRPC: replica-1:8001
      REPLICA_2_HTTP: replica-2:8000
      REPLICA_2_GRPC: replica-2:8001
    volumes:
      - ./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro
    ports:
      - "127.0.0.1:${PROXY_HTTP_PORT:-8080}:8080"
      - "127.0.0.1:${PROXY_GRPC_PORT:-8081}:8081"
    depends_on: [replica-1, replica-2]

  valkey:
    <<: *confined
    profiles: [replicas]
    image: valkey/valkey:9.1-alpine
    user: valkey
    command:
      - valkey-server
      - --requirepass
      - ${VALKEY_PASSWORD:-}
      - --protected-mode
      - "no" # only the replicas are on its network
      - --appendonly
      - "yes"
      - --appendfsync
      - always
      - --maxmemory-policy
      - noeviction
    volumes:
      - store:/data
    networks: [store]

  prometheus:
    <<: *confined
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    environment:
      KEYS: ${SNOEK_API_KEY:-none}
    # Its configuration cannot name a variable, so the first key goes into a file.
    entrypoint:
      - sh
      - -c
      - printf %s "$${KEYS%% *}" > /tmp/snoek-key && exec prometheus "$$@"
      - prometheus
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus]
    tmpfs: [/tmp]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - metrics:/prometheus

  grafana:
    <<: *confined
    profiles: [monitoring]
    image: grafana/grafana:12.1.0
    environment:
      # Anyone on this machine may look, and nobody may log in: there is no default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/snoek.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    tmpfs: [/tmp]
    volumes:
      - ./grafana/datasources.yaml:/etc/grafana/provisioning/datasources/snoek.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/snoek.yaml:ro
      - ./grafana/snoek.json:/etc/grafana/dashboards/snoek.json:ro
      - grafana:/var/lib/grafana
    ports:
      - "127.0.0.1:${GRAFANA_PORT:-3000}:3000"
    depends_on: [prometheus]

networks:
  store:
    internal: true

volumes:
  kernels:
  store:
  metrics:
  grafana:
