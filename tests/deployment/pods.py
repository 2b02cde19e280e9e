"""Runs a rendered pod's container as a process on loopback, as a kubelet would run it."""

import re
import socket
import ssl
import sys
from pathlib import Path

from tests.cli.command import Service
from tests.support.web import Web

# How the process that listens on each port of the chart says which port it really has.
ANNOUNCEMENTS = {7717: "listening on ", 7718: "dashboard at ", 7719: "Health is at "}


class Node:
    """Gives each path and address in a manifest a stand-in on this host."""

    def __init__(self, folder, secrets, authority):
        self.folder, self.secrets = folder, secrets
        self.ports = {}
        self.tls = ssl.create_default_context(cadata=authority)

    def localized(self, text, mounts):
        text = re.sub(r"0\.0\.0\.0:\d+", "127.0.0.1:0", text)
        text = re.sub(r"dueline\.apps\.svc:(\d+)", lambda at: self.address(int(at[1])), text)
        for path, folder in mounts.items():
            text = re.sub(rf"(^|=){path}/", rf"\g<1>{folder}/", text)
        return text

    def address(self, port):
        return f"127.0.0.1:{self.ports[port]}"


class Pod(Service):
    def __init__(self, workload, node):
        self._node, spec = node, workload["spec"]["template"]["spec"]
        [self._container] = spec["containers"]
        claims = [claim["metadata"] for claim in workload["spec"].get("volumeClaimTemplates", [])]
        volumes = {each["name"]: each for each in spec["volumes"] + claims}
        self.home = node.folder / workload["metadata"]["name"]
        mounts = {
            mount["mountPath"]: self._fill(volumes[mount["name"]])
            for mount in self._container["volumeMounts"]
        }
        self.variables = {
            each["name"]: node.localized(value, mounts)
            for each in self._container["env"]
            if (value := self._value_of(each)) is not None
        }
        program, *words = self._container["command"] + self._container.get("args", [])
        super().__init__(
            *(node.localized(word, mounts) for word in words),
            command=[Path(sys.executable).with_name(program)],
            cwd=node.folder,
            **self.variables,
        )

    def wait_until_listening(self):
        for port in (each["containerPort"] for each in self._container["ports"]):
            self.wait_for(ANNOUNCEMENTS[port])
            self._node.ports[port] = int(
                re.search(rf"{ANNOUNCEMENTS[port]}\S+:(\d+)", self.log())[1]
            )

    def _fill(self, volume):
        folder = self.home / volume["name"]
        folder.mkdir(parents=True)
        if source := volume.get("secret"):
            secret = self._node.secrets[source["secretName"]]
            for item in source.get("items") or [{"key": key, "path": key} for key in secret]:
                (folder / item["path"]).write_text(secret[item["key"]])
        return folder

    def _value_of(self, variable):
        if "value" in variable:
            return variable["value"]
        source = variable["valueFrom"]["secretKeyRef"]
        secret = self._node.secrets[source["name"]]
        return secret.get(source["key"]) if source.get("optional") else secret[source["key"]]

    def passing_probes(self):
        names = ("startup", "readiness", "liveness")
        return {name for name in names if self._passes(self._container[f"{name}Probe"])}

    def _passes(self, probe):
        action = probe.get("httpGet") or probe["tcpSocket"]
        [port] = (
            p["containerPort"] for p in self._container["ports"] if p["name"] == action["port"]
        )
        if "tcpSocket" in probe:
            socket.create_connection(("127.0.0.1", self._node.ports[port])).close()
            return True
        tls = self._node.tls if action.get("scheme") == "HTTPS" else None
        return Web(f"//{self._node.address(port)}", tls=tls).get(action["path"]).status == 200
