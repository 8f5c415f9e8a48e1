"""Start worker processes on this machine, and run the smoke job on them.

python -m cluster.local.launch FOLDER
"""

from distributed import Client, LocalCluster

from cluster import smoke


def start(workers, dashboard_port=8787, **options):
    """A cluster on loopback. `options`, such as `memory_limit`, go to `LocalCluster`."""
    return LocalCluster(
        n_workers=workers,
        host="127.0.0.1",
        dashboard_address=f"127.0.0.1:{dashboard_port}",  # `host` does not cover it
        **options,
    )


def main():
    args = smoke.parser(__doc__).parse_args()
    with start(args.workers) as cluster, Client(cluster) as client:
        smoke.run(client, args.folder, args.workers)


if __name__ == "__main__":
    main()
