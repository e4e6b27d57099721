# For a host without a GPU: docker compose -f docker-compose.yml -f docker-compose.cpu.yml up --build
# With -f, Compose reads docker-compose.override.yml only if it is named too, last.
services:
  worker:
    build:
      args:
        TORCH_INDEX: https://download.pytorch.org/whl/cpu
    environment:
      GENRECON_DEVICE: cpu
    deploy: !reset null
