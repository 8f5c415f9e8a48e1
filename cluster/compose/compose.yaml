# From the checkout's root:
#     cluster/make-certificate cluster/compose/tls
#     docker compose --file cluster/compose/compose.yaml run --build --rm smoke
name: dasksphere

x-member: &member
  build:
    context: ../..
    dockerfile: cluster/compose/Dockerfile
  init: true
  environment:
    DASK_SCHEDULER_ADDRESS: tls://scheduler:8786
  env_file:
    - path: storage.env  # a bucket's credentials, if the data are in one
      required: false
  secrets:
    - {source: certificate, target: /etc/dasksphere/tls.crt}
    - {source: key, target: /etc/dasksphere/tls.key}
  volumes:
    - data:/data

services:
  scheduler:
    <<: *member
    # The service's name stands for its address on this project's own network.
    command: dask scheduler --host tls://scheduler:8786 --dashboard-address scheduler:8787
    ports:
      - 127.0.0.1:8787:8787

  worker:
    <<: *member
    command: >-
      dask worker --interface eth0 --nthreads 2 --memory-limit 4GiB
      --no-dashboard --dashboard-address 127.0.0.1:0
    depends_on: [scheduler]
    restart: on-failure
    deploy:
      replicas: 2
      resources:
        limits: {cpus: "2", memory: 4G}

  smoke:
    <<: *member
    command: python -m cluster.smoke /data --workers 2
    depends_on: [worker]
    profiles: [job]

secrets:
  certificate: {file: tls/tls.crt}
  key: {file: tls/tls.key}

volumes:
  data:
