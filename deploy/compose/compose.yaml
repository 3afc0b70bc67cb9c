# A scheduler, two workers, JupyterLab and an S3 store on one host. In this folder:
#
#   export JUPYTER_TOKEN=$(openssl rand -hex 24) S3_SECRET=$(openssl rand -hex 24)
#   docker compose up --detach --build
#   docker compose run --rm job
#
# JupyterLab is the only published port: it is on the host's loopback, and asks for the token.
name: bigsubspace

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: bigsubspace
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?set S3_SECRET to a long random string}

x-environment: &environment
  <<: *s3-keys
  AWS_ENDPOINT_URL: http://s3:8333
  DASK_SCHEDULER_ADDRESS: tcp://scheduler:8786

x-bigsubspace: &bigsubspace
  build:
    context: ../..
    dockerfile: deploy/docker/Dockerfile
    args:
      EXTRA_PACKAGES: jupyterlab
  init: true
  environment: *environment

services:
  s3:
    image: chrislusf/seaweedfs:4.18
    entrypoint: [weed]
    # Only the S3 gateway, which checks the keys, listens beyond this container.
    command: >-
      server -dir=/mnt -ip=127.0.0.1 -filer.port=8880 -volume.max=0 -master.volumeSizeLimitMB=1024
      -s3 -s3.ip.bind=0.0.0.0 -s3.port=8333 -s3.port.iceberg=0
    environment: *s3-keys
    volumes: ["objects:/mnt"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 5s
      retries: 24

  scheduler:
    <<: *bigsubspace
    command: dask scheduler --port 8786 --no-dashboard --dashboard-address 127.0.0.1:0

  worker:
    <<: *bigsubspace
    command: >-
      dask worker tcp://scheduler:8786 --nthreads 1 --memory-limit ${WORKER_MEMORY:-4GB}
      --no-dashboard --dashboard-address 127.0.0.1:0
    restart: unless-stopped
    deploy:
      replicas: ${WORKERS:-2}

  jupyter:
    <<: *bigsubspace
    command: jupyter lab --ip 0.0.0.0 --port 8888 --no-browser
    environment:
      <<: *environment
      JUPYTER_TOKEN: ${JUPYTER_TOKEN:?set JUPYTER_TOKEN to a long random string}
    ports: ["127.0.0.1:8888:8888"]
    volumes: ["notebooks:/home/dask"]

  job:
    <<: *bigsubspace
    profiles: [job]
    command: >-
      bigsubspace demo s3://bigsubspace/demo --force --json
      --scheduler tcp://scheduler:8786 --checkpoint s3://bigsubspace/checkpoint
    depends_on:
      s3: {condition: service_healthy}
      scheduler: {condition: service_started}
      worker: {condition: service_started}

volumes:
  notebooks:
  objects:
