"""The compose recipe: checked by compose itself, and run as local processes over TLS."""

import json
import shlex
import shutil

import pytest
import yaml
from distributed import Client, Security

import dasksphere as dsp
from dasksphere.cli import main
from tests.cluster.containers import IMAGE, Container, assert_passed, deployed, make_certificate
from tests.cluster.support import LOOPBACK, ROOT, SERVICES, run
from tests.support import assert_matches

FILE = IMAGE / "compose.yaml"


def check(file):
    program = shutil.which("docker-compose", path=SERVICES / "compose" / "bin")
    if program is None:
        pytest.skip("docker-compose is absent; .ci/install-services installs it")
    return run(program, "--file", file, "--profile", "*", "config", "--format", "json")


def test_compose_accepts_the_file_and_publishes_only_on_loopback():
    checked = check(FILE)
    assert (checked.returncode, checked.stderr) == (0, "")
    services = json.loads(checked.stdout)["services"].values()
    assert {port["host_ip"] for each in services for port in each.get("ports", [])} == {LOOPBACK}
    assert {each["build"]["context"] for each in services} == {str(ROOT)}


def test_compose_would_notice_a_misspelt_key(tmp_path):
    misspelt = tmp_path / "compose.yaml"
    misspelt.write_text(FILE.read_text().replace("replicas:", "replica:"))
    assert "'replica' not allowed" in check(misspelt).stderr


def test_the_image_copies_just_what_its_context_lets_in():
    lines = (IMAGE / "Dockerfile").read_text().splitlines()
    copied = {name for line in lines if line.startswith("COPY") for name in line.split()[1:-1]}
    patterns = (IMAGE / "Dockerfile.dockerignore").read_text().splitlines()
    assert copied == {pattern[1:] for pattern in patterns if pattern.startswith("!")}
    assert all((ROOT / name).exists() for name in copied)


def container(service):
    mounts = {secret["target"] for secret in service["secrets"]}
    mounts |= {volume.partition(":")[2] for volume in service["volumes"]}
    return Container(shlex.split(service["command"]), service["environment"], mounts)


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    services = yaml.safe_load(FILE.read_text())["services"]
    scheduler, worker, job = (container(services[n]) for n in ("scheduler", "worker", "smoke"))
    workers = [worker] * services["worker"]["deploy"]["replicas"]
    with deployed(scheduler, workers, job, "scheduler", tmp_path_factory.mktemp("compose")) as up:
        yield up


def test_the_smoke_job_passes(deployment):
    assert_passed(deployment)


def test_the_command_line_works_over_tls(deployment, stored, tmp_path):
    certificate, key = deployment.tls / "tls.crt", deployment.tls / "tls.key"
    command = ["decompose", stored.columns, "--components", 3, "--out", tmp_path / "r.zarr"]
    command += ["--scheduler", deployment.address]
    command += ["--tls-ca-file", certificate, "--tls-cert", certificate, "--tls-key", key]
    with Client(deployment.address, security=security(certificate, deployment.tls)) as client:
        before = client.run_on_scheduler(tasks_sent)
        assert main(list(map(str, command))) == 0
        assert client.run_on_scheduler(tasks_sent) > before
    assert_matches(dsp.load(tmp_path / "r.zarr"), stored.truth)


def tasks_sent(dask_scheduler):
    return dask_scheduler.n_tasks


def security(authority, folder):
    return Security(
        tls_ca_file=str(authority),
        tls_client_cert=str(folder / "tls.crt"),
        tls_client_key=str(folder / "tls.key"),
    )


def test_a_client_without_the_key_is_refused(deployment, tmp_path):
    stranger = security(deployment.tls / "tls.crt", make_certificate(tmp_path / "other"))
    with pytest.raises(OSError):
        Client(deployment.address, security=stranger, timeout=0.3)
    with pytest.raises(OSError):
        Client(deployment.address.replace("tls:", "tcp:"), timeout=0.3)
    log = deployment.log.read_text()
    assert "CERTIFICATE_VERIFY_FAILED" in log and "TLS handshake failed" in log
