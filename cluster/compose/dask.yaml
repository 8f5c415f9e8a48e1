# The image's dask settings: every connection needs TLS, with the certificate that is mounted in.
distributed:
  comm:
    require-encryption: true
    tls:
      ca-file: /etc/dasksphere/tls.crt
      scheduler: &identity
        cert: /etc/dasksphere/tls.crt
        key: /etc/dasksphere/tls.key
      worker: *identity
      client: *identity
