"""Submit one Slurm job for each worker, and run the smoke job on them over TLS.

python -m cluster.slurm.launch FOLDER --interface ib0 --queue PARTITION
"""

from ipaddress import ip_address
from pathlib import Path

from dask_jobqueue import SLURMCluster
from distributed import Client
from distributed.utils import get_ip_interface

from cluster import smoke


def start(workers, interface, state="~/.dasksphere", dashboard_port=8787, **options):
    """A cluster on the private network `interface`, with a certificate made for it alone.

    `state` is a folder that the compute nodes see, for the workers' logs and, while the cluster
    lives, their key. `options` go to `SLURMCluster`, which needs `cores` and `memory`.
    """
    if ip_address(get_ip_interface(interface)).is_global:
        raise ValueError(f"{interface} has a public address; name the cluster's private network.")
    state = Path(state).expanduser().resolve()
    state.mkdir(mode=0o700, parents=True, exist_ok=True)
    cluster = SLURMCluster(
        n_workers=workers,
        processes=1,  # threads share one process's kept data and partial sums
        interface=interface,
        security=True,
        shared_temp_directory=str(state),
        log_directory=str(state),
        # Dashboards have neither TLS nor a login, and by default listen on every interface.
        scheduler_options={"dashboard_address": f"127.0.0.1:{dashboard_port}"},
        worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
        **options,
    )
    cluster.adapt(minimum=workers, maximum=workers)  # submits a new job for each that ends
    return cluster


def main():
    arguments = smoke.parser(__doc__)
    add = arguments.add_argument
    add("--interface", required=True, help="the private network, as `ip address` names it")
    add("--queue", help="the partition")
    add("--account")
    add("--cores", type=int, default=4, help="of each worker (default: 4)")
    add("--memory", default="8GiB", help="of each worker (default: 8GiB)")
    add("--walltime", default="00:30:00", help="of each job (default: 00:30:00)")
    add("--state", default="~/.dasksphere", help="a shared folder for logs and the workers' key")
    options = vars(arguments.parse_args())
    folder = options.pop("folder")
    with start(**options) as cluster, Client(cluster) as client:
        smoke.run(client, folder, options["workers"])


if __name__ == "__main__":
    main()
