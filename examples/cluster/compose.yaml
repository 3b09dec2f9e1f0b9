# UNTESTED: `docker compose config` accepts this file, but it has never been run. docs/cluster.md explains it.
#
# Three RabbitMQ nodes, PostgreSQL and two desks on one host, to try the set-up out. In earnest, each node needs a
# machine of its own, and PostgreSQL a standby.
#
#   PASSWORD=$(openssl rand -hex 16) docker compose up --build
#
# Applications connect to 127.0.0.1:5672 as `restante`. The desks are at http://127.0.0.1:15673 and :15674.
name: restante

x-rabbitmq: &rabbitmq
  image: rabbitmq:4.2-management
  restart: unless-stopped
  environment:
    RABBITMQ_DEFAULT_USER: restante
    RABBITMQ_DEFAULT_PASS: ${PASSWORD:?set it to letters and digits}
    RABBITMQ_ERLANG_COOKIE: ${PASSWORD}
  configs:
    - source: rabbitmq
      target: /etc/rabbitmq/conf.d/20-cluster.conf

x-desk: &desk
  build: ../..
  command: [attach]
  # A desk that finds no ledger at its start exits.
  restart: unless-stopped
  environment:
    RESTANTE_DESK_AMQP_URL: amqp://restante:${PASSWORD}@rabbit1,rabbit2,rabbit3/%2F
    RESTANTE_LEDGER: postgres://restante:${PASSWORD}@postgres/restante
  depends_on:
    postgres: { condition: service_healthy }

services:
  rabbit1:
    <<: *rabbitmq
    hostname: rabbit1
    volumes: ["rabbit1:/var/lib/rabbitmq"]
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:15672:15672"]
  rabbit2:
    <<: *rabbitmq
    hostname: rabbit2
    volumes: ["rabbit2:/var/lib/rabbitmq"]
  rabbit3:
    <<: *rabbitmq
    hostname: rabbit3
    volumes: ["rabbit3:/var/lib/rabbitmq"]

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: restante
      POSTGRES_PASSWORD: ${PASSWORD}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, restante]
      interval: 2s
      retries: 30

  desk1:
    <<: *desk
    ports: ["127.0.0.1:15673:15672"]
  desk2:
    <<: *desk
    ports: ["127.0.0.1:15674:15672"]

configs:
  rabbitmq:
    content: |
      default_queue_type = quorum
      cluster_formation.peer_discovery_backend = classic_config
      cluster_formation.classic_config.nodes.1 = rabbit@rabbit1
      cluster_formation.classic_config.nodes.2 = rabbit@rabbit2
      cluster_formation.classic_config.nodes.3 = rabbit@rabbit3

volumes:
  rabbit1:
  rabbit2:
  rabbit3:
  postgres:
