"""Running a recipe's containers as local processes, with its own commands and settings.

Only places change: hosts become loopback, ports free ones, and mounts temporary folders.
"""

import re
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import NamedTuple

from tests.cluster.support import (
    LOOPBACK,
    ROOT,
    family,
    free_port,
    hosts,
    run,
    started,
)

IMAGE = ROOT / "cluster" / "compose"
KEYS = "/etc/dasksphere"


class Container(NamedTuple):
    command: list[str]
    variables: dict[str, str]
    mounts: set[str]


def make_certificate(folder):
    made = run(ROOT / "cluster" / "make-certificate", folder)
    assert made.returncode == 0, made.stderr
    return folder


class Site:
    """The places that stand in for a recipe's, whose scheduler is known as `host`."""

    def __init__(self, host, folder):
        self.port, self.tls = free_port(), make_certificate(folder / "tls")
        self.address, self._settings = f"tls://{LOOPBACK}:{self.port}", folder / "dask.yaml"
        self._settings.write_text((IMAGE / "dask.yaml").read_text().replace(KEYS, str(self.tls)))
        self._places = {
            rf"(?<![\w.-]){host}(?=:)": LOOPBACK,
            ":8786$": f":{self.port}",
            ":8787$": ":0",
            "^eth0$": "lo",
            "^/data$": str(folder),
        }

    def command(self, container):
        return list(map(self._moved, container.command))

    def variables(self, container):
        assert (
            KEYS in container.mounts or {f"{KEYS}/tls.crt", f"{KEYS}/tls.key"} <= container.mounts
        )
        variables = {name: self._moved(value) for name, value in container.variables.items()}
        return variables | {"DASK_CONFIG": str(self._settings)}

    def _moved(self, text):
        for pattern, place in self._places.items():
            text = re.sub(pattern, place, text)
        assert set(re.findall(r"([\w.-]*):\d+$", text)) <= {LOOPBACK}, f"{text} is not this test's"
        return text


@contextmanager
def deployed(scheduler, workers, job, host, folder):
    """Start the scheduler and the workers, and then run the job to its end."""
    assert all("/data" in container.mounts for container in (*workers, job))
    site, log = Site(host, folder), folder / "log"
    with ExitStack() as stack:
        stack.callback(lambda: print(log.read_text()))
        servers = []
        for container in (scheduler, *workers):
            command = site.command(container)
            # Without these, dask listens on every interface.
            assert {"--host", "--interface"} & set(command) and "--dashboard-address" in command
            servers.append(stack.enter_context(started(command, log, **site.variables(container))))
        yield SimpleNamespace(
            job=run(*site.command(job), **site.variables(job)),
            address=site.address,
            processes=[member for server in servers for member in family(server)],
            tls=site.tls,
            log=log,
        )


def assert_passed(deployment):
    assert deployment.job.returncode == 0, deployment.job.stderr
    assert f"Smoke job passed on 2 workers of {deployment.address}" in deployment.job.stdout
    assert hosts(*deployment.processes) == {LOOPBACK}
    key = (deployment.tls / "tls.key").read_text().splitlines()[1]
    assert key not in deployment.log.read_text() + deployment.job.stdout + deployment.job.stderr
