# `docker compose up` runs the service and Redis on a CPU. docs/deploy.md describes the profiles and variables.
name: rcrl

x-container: &container
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: {max-size: 20m, max-file: "5"}

x-replica: &replica
  <<: *container
  build:
    context: .
    dockerfile: deploy/Dockerfile
    args: [PIP_EXTRA_INDEX_URL]
  command: [rcrl, serve]
  # Replicas must have the same judge, so they share every setting.
  env_file: [{path: .env, required: false}]
  environment:
    RCRL_HOST: 0.0.0.0
    RCRL_PORT: "8000"
    RCRL_STORE: redis://redis:6379/0
    RCRL_STORE_PASSWORD_FILE: /redis/password
    RCRL_TOKEN: ""  # Prometheus and the trainer read the file, so nothing may override it
    RCRL_TOKEN_FILE: /state/token
    RCRL_MODEL:
    RCRL_ENGINE:
    RCRL_ENGINE_URL:
    RCRL_ENGINE_KEY:
    RCRL_DEPTH:
    RCRL_DTYPE:
    RCRL_SKIP_JUDGE_CHECK:
    HF_TOKEN:
  volumes:
    - state:/state
    - models:/models
    - {type: volume, source: redis, target: /redis, read_only: true, volume: {nocopy: true}}
  networks: [default, store]
  depends_on:
    redis: {condition: service_healthy}
    vllm: {condition: service_healthy, required: false}
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - import httpx, os; httpx.get("http://127.0.0.1:%s/readyz" % os.environ["RCRL_PORT"], timeout=20, trust_env=False).raise_for_status()
    interval: 15s
    timeout: 30s
    start_period: 2h  # nothing listens until the judge has been downloaded, measured and checked
  stop_grace_period: 30m  # SIGTERM finishes the groups in progress

x-trainer: &trainer
  <<: *container
  restart: on-failure:3  # the same command resumes from the last checkpoint
  build:
    context: .
    dockerfile: deploy/Dockerfile
    args: [EXTRAS=train, PIP_EXTRA_INDEX_URL]
  environment: &trainer-environment
    RCRL_URL: ${TRAINER_URL:-http://service:8000}
    RCRL_TOKEN_FILE: /state/token
    HF_TOKEN:
  volumes: ["state:/state:ro", "models:/models", "runs:/home/rcrl/runs"]
  shm_size: 8gb
  depends_on:
    service: {condition: service_healthy}

x-gpus: &gpus
  resources:
    reservations:
      devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

services:
  service:
    <<: *replica
    ports: ["127.0.0.1:${SERVICE_PORT:-8000}:8000"]

  redis:
    <<: *container
    image: redis:8.8.3-alpine
    user: redis
    # The first start draws a password, which the replicas read. It goes by standard input, since `ps` shows arguments.
    entrypoint:
      - sh
      - -ec
      - |
        if [ ! -s /data/password ]; then
          od -An -N32 -tx1 /dev/urandom | tr -d ' \n' > /data/password.new
          chmod 644 /data/password.new
          mv /data/password.new /data/password
        fi
        umask 077
        exec "$$@" - <<END
        requirepass $$(cat /data/password)
        END
      - sh
    # A reply is sent only once its count is on disk, and nothing is ever evicted.
    command: redis-server --appendonly yes --appendfsync always --save "" --maxmemory-policy noeviction
    volumes: ["redis:/data"]
    networks: [store]
    healthcheck:
      test: [CMD, sh, -c, 'REDISCLI_AUTH="$$(cat /data/password)" redis-cli -e "$$@" ping', sh]
      interval: 5s
      start_period: 5m
    stop_grace_period: 1m

  vllm:
    <<: *container
    profiles: [gpu]
    image: vllm/vllm-openai:v0.32.0
    user: "2000:0"
    # A profile cannot change another service, which would go on judging on the CPU beside an idle GPU.
    entrypoint:
      - sh
      - -c
      - |
        [ "$$RCRL_ENGINE" = vllm ] || { echo "The service is not set to use vLLM: cp deploy/gpu.env .env" >&2; exit 1; }
        exec vllm serve "$$@"
      - sh
    # Left alone, vLLM takes 92% of the card. Given a cache size, the share is only what must be free at the start.
    command: >-
      ${RCRL_MODEL:-Qwen/Qwen3-4B} --max-model-len auto --enable-prefix-caching --disable-uvicorn-access-log
      --hf-overrides '{"head_dtype": "float32"}'
      --kv-cache-memory-bytes ${JUDGE_CACHE:-8G} --gpu-memory-utilization 0.1 ${JUDGE_ARGS:-}
    environment:
      RCRL_ENGINE:
      CUDA_VISIBLE_DEVICES: ${JUDGE_GPUS:-0}
      VLLM_NO_USAGE_STATS: "1"
      HF_HOME: /models
      HF_TOKEN:
    volumes: ["models:/models"]
    shm_size: 16gb
    deploy: *gpus
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/health')"]
      interval: 15s
      start_period: 1h

  replica:
    <<: *replica
    profiles: [replicas]

  proxy:
    <<: *container
    profiles: [replicas]
    image: haproxy:3.2.26-alpine
    user: haproxy
    command: [haproxy, -f, /etc/haproxy.cfg]
    volumes: ["./deploy/haproxy.cfg:/etc/haproxy.cfg:ro"]
    ports: ["127.0.0.1:${PROXY_PORT:-8080}:8080"]
    dns_search: .  # a replica that is down must not resolve to some other host, which would be sent the token
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8080/healthz"]
      interval: 15s
      start_period: 2h
    stop_grace_period: 30m

  prometheus:
    <<: *container
    profiles: [metrics]
    image: prom/prometheus:v3.5.0
    user: "2000:65534"  # the token's owner, in the group that may write /prometheus
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus]
    volumes: ["./deploy/prometheus.yml:/etc/prometheus/prometheus.yml:ro", "state:/state:ro", "metrics:/prometheus"]
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    dns_search: .
    depends_on:
      service: {condition: service_started}
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 15s

  trainer:
    <<: *trainer
    profiles: [train]
    command: rcrl-train run ${RECIPE:-tiny} ${TRAINER_ARGS:-}

  trainer-gpu:
    <<: *trainer
    profiles: [train-gpu]
    # The judge has its memory by now, so the emptiest card is another one, if there is another.
    entrypoint:
      - sh
      - -c
      - |
        emptiest() { nvidia-smi --query-gpu=memory.free,uuid --format=csv,noheader,nounits | sort -rn | grep -om1 'GPU-.*'; }
        export CUDA_VISIBLE_DEVICES="$${TRAINER_GPU:-$$(emptiest)}"
        [ "$$CUDA_VISIBLE_DEVICES" ] || { echo "nvidia-smi lists no GPU: install the NVIDIA Container Toolkit, or set TRAINER_GPU" >&2; exit 1; }
        exec "$$@"
      - sh
    command: rcrl-train run ${RECIPE:-creative_writing} ${TRAINER_ARGS:-}
    environment:
      <<: *trainer-environment
      TRAINER_GPU:
    deploy: *gpus

networks:
  store: {internal: true}

volumes:
  state:
  models:
  redis:
  metrics:
  runs:
