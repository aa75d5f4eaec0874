"""The chart, as Helm renders it. No cluster is involved."""

import json
import tomllib

import pytest
import yaml

from gateway.config.loading import load_config
from gateway.server.reloading import FIXED_AT_START
from gateway.server.supervisor import EXIT_GRACE
from tests.support.deployment import DEPLOY, check_offline, output, run
from tests.support.needs import ROOT

CHART = DEPLOY / "helm" / "token-gateway"
PRODUCTION = yaml.safe_load((DEPLOY / "helm" / "production.yaml").read_text())
SECRETS = {
    **{name: f"sk-{name}" for name in ("GATEWAY_KEY", "TEAM_KEY", "OPS_KEY", "ANTHROPIC_API_KEY")},
    "STORE_URL": "redis://valkey:6379/0",
    "DATABASE_URL": "postgresql://gateway@postgres/gateway",
}
LIMITED = {"keys": {"team": {"key": "${TEAM_KEY}", "limits": {"concurrent": 4}}}}
EVERYTHING = {
    **PRODUCTION,
    "image": {"tag": "7", "pullSecrets": ["pull"]},
    "files": {"chat.jinja": "  {{ messages }}\n<b>\n"},
    "secrets": {"env": ["one", "two"], "files": ["ca"]},
    "env": [{"name": "NO_PROXY", "value": ".svc"}],
    "service": {"type": "LoadBalancer", "annotations": {"a": "b"}},
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "serviceAccount": {"annotations": {"role": "gateway"}},
    "podLabels": {"team": "ai"},
    "podAnnotations": {"a": "b"},
    "nodeSelector": {"pool": "cpu"},
    "tolerations": [{"operator": "Exists"}],
}


def template(values):
    return run("helm", "template", "demo", CHART, "--values", "-", input=json.dumps(values))


def render(values):
    """The objects by kind. The second Service goes by the name Metrics."""
    objects = filter(None, yaml.safe_load_all(output(template(values))))
    return {"Metrics" if o["metadata"]["name"].endswith("-metrics") else o["kind"]: o for o in objects}


def refusal(values):
    done = template(values)
    assert done.returncode != 0
    return done.stderr


def pod(objects):
    return objects["Deployment"]["spec"]["template"]


def container(objects):
    return pod(objects)["spec"]["containers"][0]


def server(**settings):
    return {"config": {"server": settings}}


def config_file(values, folder):
    path = folder / "gateway.yaml"
    path.write_text(render(values)["ConfigMap"]["data"]["gateway.yaml"])
    return path


@pytest.mark.parametrize("values", [{}, PRODUCTION, EVERYTHING], ids=["default", "production", "everything"])
def test_the_chart_lints(values):
    output(run("helm", "lint", "--strict", CHART, "--values", "-", input=json.dumps(values)))


@pytest.mark.parametrize("values", [{}, PRODUCTION, server(allow_anonymous=True)])
def test_the_rendered_configuration_is_valid(values, tmp_path):
    check_offline(config_file(values, tmp_path), SECRETS)


def test_the_starter_model_and_key_give_way_to_the_users(tmp_path):
    config = yaml.safe_load(config_file(PRODUCTION, tmp_path).read_text())
    assert config | {"server": None} == PRODUCTION["config"] | {"server": None}


def test_the_chart_names_the_packages_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert container(render({}))["image"] == f"token-gateway:{version}"


@pytest.mark.parametrize("drain", [0, 45, 2.5, "90", "30s", "1500ms", "1m30s", "1h 5m", ".5 m", "1d"])
def test_the_grace_period_covers_the_pause_the_drain_and_the_exit(drain, tmp_path):
    values = {**server(drain=drain, allow_anonymous=True), "preStopSeconds": 7}
    objects = render(values)
    needed = 7 + load_config(config_file(values, tmp_path)).server.drain + EXIT_GRACE
    assert needed <= pod(objects)["spec"]["terminationGracePeriodSeconds"] < needed + 1
    assert container(objects)["lifecycle"]["preStop"]["exec"]["command"] == ["sleep", "7"]


def test_pods_roll_only_for_what_cannot_be_reloaded():
    changes = {
        "host": "::",
        "port": 1,
        "workers": 2,
        "admin_host": "::",
        "admin_port": 2,
        "grpc": "unix:/tmp/s",
    }
    before = pod(render({}))
    for name in FIXED_AT_START:
        assert pod(render(server(**{name: changes[name]})))["metadata"] != before["metadata"], name
    reloadable = PRODUCTION["config"] | {"server": {"heartbeat": "5s"}}
    assert pod(render({"config": reloadable | {"database": None}})) == before
    assert pod(render({"config": reloadable}))["metadata"] != before["metadata"]


def test_the_configuration_is_a_folder_and_only_scratch_space_is_writable():
    objects = render(EVERYTHING)
    gateway = container(objects)
    mounts = {mount["mountPath"]: mount for mount in gateway["volumeMounts"]}
    assert gateway["securityContext"]["readOnlyRootFilesystem"]
    assert {path for path in mounts if not mounts[path].get("readOnly")} == {"/tmp", "/var/cache/gateway"}
    assert "subPath" not in mounts[gateway["args"][-1].removesuffix("/gateway.yaml")]
    assert {m["name"] for m in mounts.values()} == {v["name"] for v in pod(objects)["spec"]["volumes"]}
    assert objects["ConfigMap"]["data"]["chat.jinja"] == EVERYTHING["files"]["chat.jinja"]


def test_secrets_are_only_referred_to():
    objects = render(EVERYTHING)
    assert "Secret" not in objects
    assert container(objects)["envFrom"] == [{"secretRef": {"name": "one"}}, {"secretRef": {"name": "two"}}]
    assert pod(objects)["spec"]["volumes"][-1]["secret"] == {"secretName": "ca"}


def test_selectors_and_ports_meet():
    objects = render({**EVERYTHING, **server(port=8000, admin_port=9000, grpc="0.0.0.0:50051")})
    labels = pod(objects)["metadata"]["labels"].items()
    ports = {port["name"]: port["containerPort"] for port in container(objects)["ports"]}
    assert ports == {"http": 8000, "metrics": 9000, "grpc": 50051}
    for kind, served in (("Service", ["http", "grpc"]), ("Metrics", ["metrics"])):
        assert objects[kind]["spec"]["selector"].items() <= labels
        assert [port["targetPort"] for port in objects[kind]["spec"]["ports"]] == served
    assert objects["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"].items() <= labels
    monitor = objects["ServiceMonitor"]
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    assert (
        monitor["spec"]["selector"]["matchLabels"].items() <= objects["Metrics"]["metadata"]["labels"].items()
    )
    assert pod(objects)["spec"]["nodeSelector"] == {"pool": "cpu"}


def test_the_autoscaler_alone_sets_the_replicas():
    fixed, scaled = render({"replicas": 3}), render(PRODUCTION)
    assert fixed["Deployment"]["spec"]["replicas"] == 3
    assert not {"HorizontalPodAutoscaler", "ServiceMonitor"} & fixed.keys()
    assert "replicas" not in scaled["Deployment"]["spec"]
    target = scaled["HorizontalPodAutoscaler"]["spec"]["scaleTargetRef"]
    assert target["name"] == scaled["Deployment"]["metadata"]["name"]


@pytest.mark.parametrize("scale", [{"replicas": 2}, {"replicas": 1, "autoscaling": {"enabled": True}}])
def test_several_replicas_with_limits_need_a_store(scale):
    assert "config.keys.team has limits" in refusal({**scale, "config": LIMITED})
    assert render({**scale, "config": {**LIMITED, "store": {"url": "redis://:${PASSWORD}@valkey:6379"}}})


@pytest.mark.parametrize("limit", [{"max_concurrent": 4}, {"limits": {"requests_per_minute": 60}}])
def test_several_replicas_with_a_backends_limits_need_a_store(limit):
    config = {"backends": {"gpu": {"type": "vllm", "url": "http://gpu:8000", **limit}}}
    assert "config.backends.gpu has max_concurrent or limits" in refusal({"replicas": 2, "config": config})


def test_one_replica_needs_no_store():
    assert render({"replicas": 1, "config": LIMITED})["Deployment"]["spec"]["replicas"] == 1


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"config": {"keys": {"a": {"key": "hunter2"}}}}, "config.keys.a.key"),
        (
            {"config": {"backends": {"b": {"type": "openai", "api_key": "hunter2"}}}},
            "config.backends.b.api_key",
        ),
        ({"config": {"store": {"url": "redis://:hunter2@valkey"}}}, "config.store.url"),
        ({"config": {"keys": {"a": {"key": ["${A}", "hunter2"]}}}}, "config.keys.a.key"),
        (
            {"config": {"database": {"url": "postgresql://u:hunter2@h/d"}}},
            "config.database would put a secret",
        ),
        ({"config": {"database": "gateway.db"}}, "must be a postgresql://"),
        ({"config": {"database": "${DATABASE_URL}"}}, "config.store.url"),
        ({"config": {"teams": {"a": None, "b": {"budget": {"usd": 1}}}}}, "config.teams.b has limits"),
        (server(drain="${DRAIN}"), "config.server.drain"),
        ({"replicaCount": 3}, "replicaCount"),
        ({"autoscaling": {"enable": True}}, "enable"),
    ],
)
def test_a_mistake_is_named_without_its_secret(values, named):
    message = refusal(values)
    assert named in message
    assert "hunter2" not in message
