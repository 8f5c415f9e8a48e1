# One image for the scheduler, the workers and the client. From the checkout's root:
#     docker build --file cluster/compose/Dockerfile --tag dasksphere .
FROM python:3.13-slim

WORKDIR /opt/dasksphere
COPY pyproject.toml README.md LICENSE source/
COPY dasksphere source/dasksphere
RUN pip install --no-cache-dir "./source[all]" bokeh && rm -r source
COPY cluster/smoke.py cluster/
COPY cluster/compose/dask.yaml /etc/dask/

RUN useradd --uid 1000 --create-home dask && install --directory --owner dask /data
USER 1000
