# One image for the client, the scheduler and the workers. From the root of the repository:
#
#   docker build --file deploy/docker/Dockerfile --tag bigsubspace .
#   docker run --rm --user "$(id -u)" --volume "$PWD:/home/dask" bigsubspace bigsubspace demo
# The version that the tests run on. From 3.13, a fault in Python can break a TLS connection.
FROM python:3.11-slim

WORKDIR /opt/bigsubspace
COPY pyproject.toml requirements.lock README.md LICENSE ./
COPY bigsubspace bigsubspace
# The Compose recipe adds jupyterlab.
ARG EXTRA_PACKAGES=""
RUN pip install --no-cache-dir --constraint requirements.lock ".[s3]" $EXTRA_PACKAGES

RUN useradd --create-home --uid 1000 dask
USER 1000
WORKDIR /home/dask
ENV HOME=/home/dask
CMD ["bigsubspace", "--help"]
