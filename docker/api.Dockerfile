# The API alone, without torch.
FROM python:3.12-slim
ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore
WORKDIR /src

COPY pyproject.toml README.md ./
RUN pip install "pip>=25.1" && pip install --group api
COPY service service
COPY worker worker
COPY models models
RUN pip install --no-deps .

RUN useradd --uid 10001 --create-home genrecon
USER 10001
WORKDIR /home/genrecon
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=20s \
  CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/health/live')"]
# This refuses to start without GENRECON_API_KEYS.
CMD ["genrecon", "api", "--host", "0.0.0.0"]
