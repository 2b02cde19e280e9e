"""Builds deploy/Dockerfile and runs the image. `make test-image` runs this, as root.

It needs no container engine and no registry: buildah works in a chroot, on a base that mmdebstrap
makes from Debian's packages.
"""

import json
import os
import ssl
import subprocess

import psutil
import pytest
import trustme

from dueline import __version__
from tests.cli.command import Cli, Service
from tests.support.tools import ROOT, free_port, missing, require_program
from tests.support.web import Web

pytestmark = pytest.mark.timeout(1_800)

# Python's own image has these too.
PACKAGES = "python3-venv,ca-certificates,passwd,libstdc++6"
USER = 7717


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


class Image:
    def __init__(self, folder):
        # A store of its own leaves the host's images alone.
        store = [f"--root={folder}/store", f"--runroot={folder}/run", "--storage-driver=vfs"]
        self._buildah = [require_program("buildah"), *store]
        self._make_base(folder / "base.tar")
        options = ["--isolation=chroot", "--pull-never", "--build-arg=BASE=localhost/base"]
        # The build trusts what this host trusts, which a mirror of the packages may need.
        if authorities := ssl.get_default_verify_paths().cafile:
            options.append(f"--volume={authorities}:/etc/ssl/certs/ca-certificates.crt:ro")
        self.buildah("build", *options, f"--file={ROOT}/deploy/Dockerfile", "--tag=dueline", ROOT)
        described = json.loads(self.buildah("inspect", "--type=image", "dueline"))
        self.config = described["OCIv1"]["config"]
        self._container = self.buildah("from", "--pull-never", "dueline")

    def buildah(self, *words):
        return run(*self._buildah, *words)

    def _make_base(self, archive):
        mmdebstrap = require_program("mmdebstrap")
        run(mmdebstrap, "--variant=essential", f"--include={PACKAGES}", "bookworm", archive)
        base = self.buildah("from", "scratch")
        self.buildah("add", base, archive, "/")
        self.buildah("config", "--env=PATH=/usr/sbin:/usr/bin", base)
        self.buildah("commit", "--rm", base, "base")

    def command(self, *arguments, options=()):
        """What runs a container. Like an engine, it puts the entry point before the arguments."""
        words = [*self.config["Entrypoint"], *(arguments or self.config["Cmd"])]
        return [*self._buildah, "run", "--isolation=chroot", *options, self._container, *words]


class Container(Service):
    def __init__(self, image, *arguments, options):
        super().__init__(command=image.command(*arguments, options=options))

    def program(self):
        """buildah starts it through processes of its own."""
        descendants = psutil.Process(self.process.pid).children(recursive=True)
        return next(each for each in descendants if each.name() == "dueline")

    def terminate(self):
        """Returns the exit code."""
        self.program().terminate()
        return self.process.wait(60)

    def __exit__(self, *exc_info):
        if self.process.poll() is None:
            for each in psutil.Process(self.process.pid).children(recursive=True):
                each.kill()
        super().__exit__(*exc_info)


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    if os.geteuid() != 0:
        missing("root, for a chroot,")
    built = Image(tmp_path_factory.mktemp("image"))
    yield built
    built.buildah("rm", "--all")
    built.buildah("rmi", "--all", "--force")


def test_it_has_this_version_and_by_default_refuses_tokens_in_clear(image):
    assert run(*image.command("--version")) == f"dueline {__version__}"
    done = subprocess.run(image.command(), capture_output=True, text=True, timeout=120)
    assert done.returncode != 0 and "read tokens; add --tls-cert" in done.stderr


def test_it_serves_over_tls_works_and_keeps_its_data(image, tmp_path):
    authority, pems = trustme.CA(), tmp_path / "tls"
    pems.mkdir()
    authority.cert_pem.write_to_path(pems / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pems / "own.pem")
    address, http = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    variables = {"LISTEN": address, "HTTP": http, "ADDRESS": address, "TLS_CA": "/mnt/ca.pem"}
    variables |= {"TLS_CERT": "/mnt/own.pem", "TLS_KEY": "/mnt/own.pem"}
    options = [
        f"--volume={pems}:/mnt:ro",
        *(f"--env=DUELINE_{k}={v}" for k, v in variables.items()),
    ]
    token = run(*image.command("token", "create", "admin", "--role=admin"))
    cli, caller = Cli(address), {"DUELINE_TLS_CA": str(pems / "ca.pem"), "DUELINE_TOKEN": token}

    with Container(image, options=options) as server:
        server.wait_for("dashboard at")
        assert server.program().uids().real == USER
        web = Web(f"//{http}", token, ssl.create_default_context(cafile=pems / "ca.pem"))
        assert [web.get(path).status for path in ("/healthz", "/")] == [200, 200]
        assert "token" in cli.refusal("jobs", **caller | {"DUELINE_TOKEN": None})
        run_id = cli("enqueue", "shout", "hello", **caller).strip()
        assert server.terminate() == 0

    work = "work", "--type=shout", "--exec=tr a-z A-Z"
    with (
        Container(image, options=options) as server,
        Container(image, *work, options=[*options, f"--env=DUELINE_TOKEN={token}"]) as worker,
    ):
        server.wait_for("dashboard at")
        worker.wait_for("succeeded")
        assert (worker.terminate(), "HELLO" in cli("runs", "get", run_id, **caller)) == (0, True)
        assert server.terminate() == 0
