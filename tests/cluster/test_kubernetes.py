"""The Kubernetes recipe: checked against the operator's schema, and run as local processes."""

import re

import pytest
import yaml
from jsonschema import Draft4Validator

from tests.cluster.containers import Container, assert_passed, deployed
from tests.cluster.support import LOOPBACK, ROOT, SERVICES

TEXT = (ROOT / "cluster" / "kubernetes" / "job.yaml").read_text()
JOB = yaml.safe_load(TEXT)
CLUSTER = JOB["spec"]["cluster"]["spec"]
PODS = CLUSTER["scheduler"]["spec"], CLUSTER["worker"]["spec"], JOB["spec"]["job"]["spec"]


def closed(schema):
    """With unknown keys forbidden, which a custom resource's schema allows."""
    schema = dict(schema)
    if "properties" in schema:
        schema["properties"] = {key: closed(each) for key, each in schema["properties"].items()}
        schema.setdefault("additionalProperties", False)
    if "items" in schema:
        schema["items"] = closed(schema["items"])
    return schema


@pytest.fixture(scope="module")
def definition():
    for path in SERVICES.glob("operator/**/crds/daskjob.yaml"):
        return yaml.load(path.read_text(), yaml.CSafeLoader)["spec"]
    return pytest.skip("the operator's schemas are absent; .ci/install-services installs them")


def problems(definition, text):
    schema = closed(definition["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"])
    return [
        each.message for each in Draft4Validator(schema).iter_errors(yaml.safe_load(text)["spec"])
    ]


def test_the_job_meets_the_operators_schema(definition):
    assert JOB["apiVersion"] == f"{definition['group']}/{definition['versions'][0]['name']}"
    assert JOB["kind"] == definition["names"]["kind"]
    assert problems(definition, TEXT) == []
    assert "'mountpath' was unexpected" in str(
        problems(definition, TEXT.replace("mountPath", "mountpath"))
    )


def test_the_service_is_private_and_leads_to_the_scheduler():
    service, (scheduler,) = CLUSTER["scheduler"]["service"], PODS[0]["containers"]
    assert service["type"] == "ClusterIP"
    assert service["selector"]["dask.org/cluster-name"] == JOB["metadata"]["name"]
    assert [(port["targetPort"], port["port"]) for port in service["ports"]] == [
        (port["name"], port["containerPort"]) for port in scheduler["ports"]
    ]


def container(pod, **from_operator):
    (spec,) = pod["containers"]
    assert {m["name"] for m in spec["volumeMounts"]} == {each["name"] for each in pod["volumes"]}
    variables = from_operator | {each["name"]: value_of(each) for each in spec["env"]}
    command = [
        re.sub(r"\$\((\w+)\)", lambda match: variables[match[1]], word)
        for word in spec["command"] + spec.get("args", [])
    ]
    return Container(command, variables, {mount["mountPath"] for mount in spec["volumeMounts"]})


def value_of(variable):
    is_address = variable.get("valueFrom") == {"fieldRef": {"fieldPath": "status.podIP"}}
    return LOOPBACK if is_address else variable["value"]


def test_the_smoke_job_passes(tmp_path):
    scheduler, worker, job = PODS
    replicas = range(CLUSTER["worker"]["replicas"])
    workers = [container(worker, DASK_WORKER_NAME=f"worker-{number}") for number in replicas]
    service = f"{JOB['metadata']['name']}-scheduler"  # as the operator names it
    with deployed(container(scheduler), workers, container(job), service, tmp_path) as deployment:
        assert_passed(deployment)
