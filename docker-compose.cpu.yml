# For a host without a GPU: docker compose -f docker-compose.yml -f docker-compose.cpu.yml up --build
services:
  worker:
    build:
      args:
        TORCH_INDEX: https://download.pytorch.org/whl/cpu
    environment:
      GENRECON_DEVICE: cpu
    deploy: !reset null
