"""Everything in deploy/ against its schema, or against the tool that reads it."""

import json
import shlex
import subprocess

import httpx
import kubernetes_validate
import pytest

from snoek_server.cli import settings_from
from tests.deploy.files import COMPOSE, DEPLOY, documents
from tests.server.harness import Server, environment
from tests.server.stores import program

KUBERNETES = "1.33"
RUNTIME, SERVICE = documents("kserve/*.yaml")


def pod_of(runtime):
    spec = {name: runtime["spec"][name] for name in ("containers", "volumes")}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "runtime"}, "spec": spec}


@pytest.mark.parametrize(
    "manifest",
    [*documents("kubernetes/*.yaml"), pod_of(RUNTIME)],
    ids=lambda x: f"{x['kind']} {x['metadata']['name']}",
)
def test_a_manifest_fits_the_kubernetes_schema(manifest):
    kubernetes_validate.validate(manifest, KUBERNETES, strict=True)


def test_the_schema_check_can_fail():
    (pod := pod_of(RUNTIME))["spec"]["volumez"] = []
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(pod, KUBERNETES, strict=True)


def test_the_runtimes_command_is_one_that_snoek_takes():
    (container,) = RUNTIME["spec"]["containers"]
    verb, *arguments = (x.replace("{{.Name}}", "digits") for x in container["args"])
    settings = settings_from(arguments)
    assert (verb, settings.name) == ("serve", SERVICE["metadata"]["name"])
    assert settings.http_port == container["readinessProbe"]["httpGet"]["port"]
    assert SERVICE["spec"]["predictor"]["model"]["runtime"] == RUNTIME["metadata"]["name"]


def resolved(*profiles, **variables):
    command = [program("docker-compose"), "-f", DEPLOY / "compose.yaml"]
    command += [*(f"--profile={name}" for name in profiles), "config", "--format=json"]
    return json.loads(subprocess.check_output(command, env=variables))["services"]


def test_compose_serves_the_example_alone_by_default():
    assert list(services := resolved()) == ["snoek"]
    assert services["snoek"]["volumes"][0]["source"] == str(DEPLOY.parent / "examples/models")


def test_plain_compose_needs_no_key_and_keeps_other_sites_out():
    variables = resolved()["snoek"]["environment"]
    seven = (DEPLOY.parent / "examples/seven.json").read_bytes()
    with Server(DEPLOY.parent / "examples/models", "--backend", "reference", **variables) as server:
        for headers, status in [
            ({}, 200),
            ({"Origin": server.url}, 200),
            ({"Origin": "http://example.com"}, 403),
            ({"Host": "example.com"}, 403),
        ]:
            reply = server.http.post("/v2/models/digits/infer", content=seven, headers=headers)
            assert reply.status_code == status
    assert variables["SNOEK_ALLOW_UNAUTHENTICATED"] == "true"  # the image binds every interface


def test_every_profile_is_confined_and_finds_its_files():
    services = resolved("replicas", "monitoring", SNOEK_API_KEY="key", VALKEY_PASSWORD="word")
    assert services.keys() == COMPOSE.keys()
    for service in services.values():
        assert (service["read_only"], service["cap_drop"]) == (True, ["ALL"])
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
        assert all(
            (DEPLOY / x["source"]).exists() for x in service["volumes"] if x["type"] == "bind"
        )
    assert services["replica-2"]["environment"]["SNOEK_API_KEY"] == "key"
    assert services["replica-2"]["environment"]["SNOEK_STORE"] == "redis://:word@valkey:6379"


def test_prometheus_accepts_its_configuration_and_is_given_the_first_key(tmp_path):
    key, configuration = tmp_path / "key", tmp_path / "prometheus.yml"
    configuration.write_text(
        (DEPLOY / "prometheus.yml").read_text().replace("/tmp/snoek-key", str(key))
    )
    shell, flag, script, name = COMPOSE["prometheus"]["entrypoint"]
    script = script.replace("$$", "$").replace("/tmp/snoek-key", shlex.quote(str(key)))
    script = script.replace("exec prometheus", f"exec {program('promtool')}")
    command = [shell, flag, script, name, "check", "config", configuration]
    subprocess.run(command, env=environment(KEYS="first second"), check=True)
    assert key.read_text() == "first"


def test_grafana_is_pointed_at_prometheus_and_at_the_dashboard():
    dashboards, datasources = documents("grafana/*.yaml")
    mounts = dict(volume.split(":")[:2] for volume in COMPOSE["grafana"]["volumes"])
    folder = dashboards["providers"][0]["options"]["path"]
    assert mounts["./grafana/snoek.json"] == f"{folder}/snoek.json"
    assert httpx.URL(datasources["datasources"][0]["url"]).host in COMPOSE
