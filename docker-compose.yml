# GENRECON_API_KEYS=<a long random key> docker compose up --build
# Without a GPU, see docker-compose.cpu.yml.
name: genrecon

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local

x-genrecon: &genrecon
  <<: *service
  init: true
  depends_on:
    redis:
      condition: service_healthy

services:
  redis:
    <<: *service
    image: redis:7-alpine
    user: redis
    command:
      - redis-server
      - --appendonly
      - "yes"
      - --appendfsync
      - always
      - --save
      - ""
      - --maxmemory
      - ${GENRECON_REDIS_MEMORY:-4gb}
      - --maxmemory-policy
      - noeviction
    volumes:
      - redis:/data
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s
      timeout: 5s
      start_period: 120s

  api:
    <<: *genrecon
    build:
      context: .
      dockerfile: docker/api.Dockerfile
    environment:
      GENRECON_REDIS_URL: redis://redis:6379/0
      # With none, the API refuses to start.
      GENRECON_API_KEYS: ${GENRECON_API_KEYS:-}
      GENRECON_REDIS_DISK: /redis-disk
    volumes:
      # Only so that it can see the disk filling up.
      - redis:/redis-disk:ro
    ports:
      - ${GENRECON_HOST:-127.0.0.1}:${GENRECON_PORT:-8000}:8000

  worker:
    <<: *genrecon
    build:
      context: .
      dockerfile: docker/worker.Dockerfile
      args:
        TORCH_INDEX: ${GENRECON_TORCH_INDEX:-}
    environment:
      GENRECON_REDIS_URL: redis://redis:6379/0
      GENRECON_DEVICE: cuda
      GENRECON_MODELS_DIR: /models
    volumes:
      # In the short form, a path with no leading ./ would be taken for a volume's name.
      - type: bind
        source: ${GENRECON_MODELS_DIR:-./docker/models}
        target: /models
        read_only: true
      - cache:/cache
    stop_grace_period: 20s
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]

volumes:
  redis:
  cache:
