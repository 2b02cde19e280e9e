"""The Helm chart: what it renders is safe, and runs as real servers and workers."""

import subprocess

import pytest
import trustme
import yaml

from dueline import __version__
from dueline._command.options import OPTIONS
from dueline_cli.main import _command
from tests.cli.command import Cli
from tests.deployment.pods import Node, Pod
from tests.support.tools import ROOT, eventually, require_program
from tests.support.web import Web

CHART = ROOT / "deploy/chart"
EVERY_PROBE = {"startup", "readiness", "liveness"}
TASKS = "import dueline\n@dueline.task()\ndef hello(ctx): return 'hi'"
PLAINTEXT = ["tls.secretName=", "tls.plaintext=true"]
MUTUAL_TLS = [
    "tls.clientCaSecretName=callers",
    "tls.serverName=dueline.apps.svc",
    "workers.shop.clientCertSecretName=shop-tls",
]


def helm_template(example, *settings):
    command = [require_program("helm"), "template", "dueline", CHART, "--namespace=apps"]
    command += [f"--values={CHART}/examples/{example}.yaml", *(f"--set={s}" for s in settings)]
    return subprocess.run(command, capture_output=True, text=True)


def render(example, *settings):
    """Returns the manifests by kind and name."""
    done = helm_template(example, *settings)
    assert done.returncode == 0, done.stderr
    manifests = filter(None, yaml.safe_load_all(done.stdout))
    return {(each["kind"], each["metadata"]["name"]): each for each in manifests}


def workloads(manifests):
    """Returns the server's and the worker's."""
    found = [each for each in manifests.values() if "template" in each["spec"]]
    return sorted(found, key=lambda each: each["metadata"]["name"])


def pod_of(workload):
    return workload["spec"]["template"]["spec"]


@pytest.fixture
def node(tmp_path):
    authority = trustme.CA()
    ca = authority.cert_pem.bytes().decode()

    def issue(*names):
        issued = authority.issue_cert(*names)
        cert, key = issued.cert_chain_pems[0].bytes(), issued.private_key_pem.bytes()
        return {"tls.crt": cert.decode(), "tls.key": key.decode(), "ca.crt": ca}

    secrets = {
        "dueline-tls": issue("dueline.apps.svc", "127.0.0.1"),
        "shop-tls": issue("shop.test"),
        "callers": {"ca.crt": ca},
    }
    (tmp_path / "shop.py").write_text(TASKS)
    return Node(tmp_path, secrets, ca)


def create_token(server, role):
    return Cli()("token", "create", role, "--role", role, **server.variables).strip()


@pytest.mark.parametrize(
    "settings",
    [[], ["postgresql.secretName=", "server.replicas=1", *MUTUAL_TLS], PLAINTEXT],
    ids=["postgresql with tls", "sqlite with mutual tls", "postgresql in plain text"],
)
def test_the_pods_pass_their_probes_and_run_a_task(settings, node, postgres_db):
    node.secrets["dueline-database"] = {"url": postgres_db}
    servers, workers = workloads(render("postgresql", *settings))
    with Pod(servers, node) as server:
        server.wait_until_listening()
        eventually(lambda: server.passing_probes() == EVERY_PROBE)
        node.secrets["worker-token"] = {"token": create_token(server, "worker")}
        with Pod(workers, node) as worker:
            worker.wait_until_listening()
            worker.wait_for("is connected")
            assert worker.passing_probes() == EVERY_PROBE
            assert not list(worker.home.glob("ca/*.key"))
            admin = worker.variables | {"DUELINE_TOKEN": create_token(server, "admin")}
            assert "hi" in Cli()("enqueue", "hello", "--wait", **admin)
            assert "token" in Cli().refusal("jobs", **admin | {"DUELINE_TOKEN": None})
            assert worker.stop() == 0
        assert server.stop() == 0


def test_an_outage_makes_pods_unready_and_restarts_none(node, own_cluster):
    node.secrets["dueline-database"] = {"url": own_cluster.create_database()}
    servers, _ = workloads(render("postgresql"))
    with Pod(servers, node) as server:
        server.wait_until_listening()
        web = Web(f"//{node.address(7718)}", create_token(server, "viewer"), node.tls)
        for host in ("dueline", "dueline.apps", "dueline.apps.svc.cluster.local"):
            assert web.get("/metrics", {"host": f"{host}:7718"}).status == 200
        own_cluster.stop()
        eventually(lambda: server.passing_probes() == {"liveness"}, 60)
        own_cluster.start()
        eventually(lambda: server.passing_probes() == EVERY_PROBE, 60)


@pytest.mark.parametrize(("example", "settings"), [("sqlite", []), ("postgresql", MUTUAL_TLS)])
def test_every_flag_and_variable_is_an_option_of_its_command(example, settings):
    servers, workers = workloads(render(example, *settings))
    known = {
        "serve": {flag for each in _command.commands["serve"].params for flag in each.opts},
        "work": {flag for each in _command.commands["work"].params for flag in each.opts},
        "-m": {f"--{each.name}" for each in OPTIONS},
    }
    for workload in servers, workers:
        [container] = pod_of(workload)["containers"]
        words = container["command"] + container.get("args", [])
        flags = {word.partition("=")[0] for word in words if word.startswith("--")}
        for variable in container["env"]:
            flags.add(variable["name"].replace("DUELINE_", "--").replace("_", "-").lower())
        assert flags <= known[words[1]]


@pytest.mark.parametrize("example", ["sqlite", "postgresql"])
def test_pods_have_no_privileges_and_the_service_selects_only_servers(example):
    manifests = render(example)
    servers, workers = workloads(manifests)
    for pod in map(pod_of, (servers, workers)):
        assert pod["securityContext"]["runAsNonRoot"] and not pod["automountServiceAccountToken"]
        assert pod["containers"][0]["securityContext"] == {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        }
    service = manifests["Service", "dueline"]["spec"]
    assert "type" not in service
    for workload in servers, workers:
        labels = workload["spec"]["template"]["metadata"]["labels"]
        assert (service["selector"].items() <= labels.items()) == (workload is servers)
    assert servers["kind"] == {"sqlite": "StatefulSet", "postgresql": "Deployment"}[example]
    assert (("PodDisruptionBudget", "dueline") in manifests) == (example == "postgresql")
    assert pod_of(servers)["containers"][0]["image"].endswith(f":{__version__}")


def test_a_workers_own_settings_reach_its_pod():
    own = "graceSeconds=0", "probes=false", "securityContext.readOnlyRootFilesystem=false"
    _, workers = workloads(render("sqlite", "tls.caKey=", *(f"workers.hooks.{s}" for s in own)))
    [container] = pod_of(workers)["containers"]
    variables = {each["name"]: each.get("value") for each in container["env"]}
    assert (variables["DUELINE_GRACE"], variables["DUELINE_TLS"]) == ("0s", "1")
    assert variables.keys().isdisjoint({"DUELINE_TLS_CA", "DUELINE_HEALTH_ADDRESS"})
    assert "livenessProbe" not in container and "replicas" not in workers["spec"]
    assert container["securityContext"]["readOnlyRootFilesystem"] is False


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("tls.secretName=", "tls: give either secretName, or plaintext"),
        ("tls.plaintext=true", "tls: give either secretName, or plaintext"),
        ("server.replicas=2", "SQLite takes one server"),
        ("image.repository=", "image.repository: give the image"),
        ("tls.clientCaSecretName=callers", "workers.hooks.clientCertSecretName"),
        ("workers.hooks.tokenSecretName=", "tokenSecretName"),
        ("postgres.secretName=database", "postgres"),
    ],
)
def test_unsafe_or_mistyped_values_are_refused(setting, cause):
    done = helm_template("sqlite", setting)
    assert done.returncode != 0 and cause in done.stderr
