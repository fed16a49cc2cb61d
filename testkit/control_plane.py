"""A real Kubernetes control plane with the chart installed. It has no kubelet, so no pod runs."""

import json
import os
import re
import subprocess
import sys
import urllib.request
import uuid
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml
from kubernetes import config

from alround_operator.runtime.client import KubernetesClient
from testkit.servers import find_free_port, find_program, run_process, wait_until

CHART_DIRECTORY = Path(__file__).parents[1] / "charts/alround"
WORKLOAD_CRD_PATH = Path(__file__).with_name("workload_crd.yaml")
OPERATOR_NAMESPACE = "alround-system"
RELEASE_ARGUMENTS = ["alround", CHART_DIRECTORY, "--namespace", OPERATOR_NAMESPACE]
IMAGE_ARGUMENTS = ["--set=image=alround-operator:test", "--set=defaults.image=alround-jobs:test"]


class CommandError(OSError):
    """A command exited with an error. It is an `OSError` so that `wait_until` retries it."""


@dataclass
class OperatorProcess:
    process: subprocess.Popen
    url: str
    log_path: Path

    def fetch_text(self, path):
        return urllib.request.urlopen(self.url + path).read().decode()

    def read_metric(self, name):
        return float(re.search(rf"^{re.escape(name)} (\S+)", self.fetch_text("/metrics"), re.M)[1])


class ControlPlane:
    def __init__(self, directory):
        self.directory = directory
        self.etcd_url = f"http://127.0.0.1:{find_free_port()}"
        self._port = find_free_port()
        self._key_path = directory / "key.pem"
        self._certificate_path = directory / "certificate.pem"
        subject = ["-subj", "/CN=tests", "-addext", "subjectAltName=IP:127.0.0.1"]
        outputs = ["-keyout", self._key_path, "-out", self._certificate_path]
        options = ["-x509", "-newkey", "rsa:2048", "-nodes"]
        self._run_command("openssl", "req", *options, *subject, *outputs)
        token = uuid.uuid4().hex
        (directory / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        self.kubeconfig = self._write_kubeconfig(token)
        self.client = KubernetesClient(config.new_client_from_config(str(self.kubeconfig)))
        self.api_server = ExitStack()

    def start_api_server(self):
        flags = {
            "etcd-servers": self.etcd_url,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": self._port,
            "endpoint-reconciler-type": "none",
            "tls-cert-file": self._certificate_path,
            "tls-private-key-file": self._key_path,
            "token-auth-file": self.directory / "tokens.csv",
            "authorization-mode": "RBAC",
            "enable-admission-plugins": "OwnerReferencesPermissionEnforcement",
            "service-account-issuer": "https://127.0.0.1",
            "service-account-key-file": self._key_path,
            "service-account-signing-key-file": self._key_path,
            "service-cluster-ip-range": "127.100.0.0/24",
        }
        self.api_server.enter_context(self.run_server("kube-apiserver", flags))
        wait_until(lambda: self.run_kubectl("get", "--raw", "/readyz"), 120)

    def restart_api_server(self):
        self.api_server.close()
        self.start_api_server()

    def run_server(self, program, flags):
        command = [find_program(program), *(f"--{flag}={value}" for flag, value in flags.items())]
        return run_process(command, self.directory / f"{program}.log", cwd=self.directory)

    def run_scheduler(self):
        """Return a context in which pods are bound to the Node objects that the caller creates."""
        flags = {"kubeconfig": self.kubeconfig, "secure-port": 0, "leader-elect": "false"}
        return self.run_server("kube-scheduler", flags)

    def run_kubectl(self, *arguments, input_text=None):
        options = ["--kubeconfig", self.kubeconfig, "--cache-dir", self.directory / "cache"]
        return self._run_command("kubectl", *options, *arguments, input_text=input_text)

    def run_helm(self, *arguments):
        return self._run_command("helm", "--kubeconfig", self.kubeconfig, *arguments)

    def apply_manifests(self, namespace, *manifests, flags=()):
        text = yaml.safe_dump_all(manifests)
        return self.run_kubectl("apply", "-n", namespace, "-f", "-", *flags, input_text=text)

    def create_namespace(self):
        """Return the name of a new namespace with the `restricted` Pod Security Standard."""
        name = f"team-{uuid.uuid4().hex[:8]}"
        metadata = {"name": name, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
        self.apply_manifests(name, {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        return name

    def create_kubeconfig(self, namespace, service_account):
        """Return the path of a kubeconfig with the token that a pod would have mounted."""
        token = self.run_kubectl("create", "token", "-n", namespace, service_account)
        return self._write_kubeconfig(token.strip())

    def count_requests(self, resources, verbs):
        """Return the number of requests that the API server has served for these resources."""
        labels = f'.*resource="(?:{"|".join(resources)})".*verb="(?:{"|".join(verbs)})".*'
        metrics = self.run_kubectl("get", "--raw", "/metrics")
        counts = re.findall(rf"^apiserver_request_total{{{labels}}} (\S+)$", metrics, re.M)
        return sum(map(float, counts))

    @contextmanager
    def run_operator(self, **setting_overrides):
        """Run the command of the chart's Deployment on loopback, with its settings and account."""
        deployment = self.run_kubectl(
            "get", "deployment/alround-operator", "-n", OPERATOR_NAMESPACE, "-o", "json"
        )
        pod_spec = json.loads(deployment)["spec"]["template"]["spec"]
        (container,) = pod_spec["containers"]
        (settings_variable,) = container["env"]
        port = find_free_port()
        settings = json.loads(settings_variable["value"]) | {"host": "127.0.0.1", "port": port}
        kubeconfig = self.create_kubeconfig(OPERATOR_NAMESPACE, pod_spec["serviceAccountName"])
        environment = {
            settings_variable["name"]: json.dumps(settings | setting_overrides),
            "KUBECONFIG": str(kubeconfig),
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),  # a checkout that is not installed
        }
        command = [Path(sys.executable).with_name(*container["command"])]
        log_path = self.directory / f"operator-{port}.log"
        readiness_path = container["readinessProbe"]["httpGet"]["path"]
        with run_process(command, log_path, env=environment) as process:
            operator = OperatorProcess(process, f"http://127.0.0.1:{port}", log_path)
            wait_until(lambda: operator.fetch_text(readiness_path) == "")
            yield operator
            process.terminate()
            process.wait(30)

    def _write_kubeconfig(self, token):
        path = self.directory / f"kubeconfig-{uuid.uuid4().hex}"
        cluster = {
            "server": f"https://127.0.0.1:{self._port}",
            "certificate-authority": str(self._certificate_path),
        }
        content = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "tests", "cluster": cluster}],
            "users": [{"name": "tests", "user": {"token": token}}],
            "contexts": [{"name": "tests", "context": {"cluster": "tests", "user": "tests"}}],
            "current-context": "tests",
        }
        path.touch(0o600)
        path.write_text(yaml.safe_dump(content))
        return path

    def _run_command(self, program, *arguments, input_text=None):
        command = [find_program(program), *map(str, arguments)]
        environment = os.environ | {"HOME": str(self.directory)}
        result = subprocess.run(
            command, input=input_text, capture_output=True, text=True, env=environment
        )
        if result.returncode:
            raise CommandError(result.stdout + result.stderr)
        return result.stdout


@contextmanager
def run_control_plane(directory, kuberay_crd_directory):
    """Yield a running `ControlPlane` that keeps its files in `directory`."""
    control_plane = ControlPlane(directory)
    peer_url = f"http://127.0.0.1:{find_free_port()}"
    etcd_flags = {
        "listen-client-urls": control_plane.etcd_url,
        "advertise-client-urls": control_plane.etcd_url,
        "listen-peer-urls": peer_url,
        "initial-advertise-peer-urls": peer_url,
        "initial-cluster": f"default={peer_url}",
    }
    controller_manager_flags = {
        "kubeconfig": control_plane.kubeconfig,
        "bind-address": "127.0.0.1",
        "secure-port": 0,
        "leader-elect": "false",
        "controllers": "garbagecollector,job,namespace,resourcequota,serviceaccount",
    }
    with control_plane.run_server("etcd", etcd_flags), control_plane.api_server:
        control_plane.start_api_server()
        control_plane.run_kubectl("apply", "--server-side", "-f", kuberay_crd_directory)
        control_plane.run_kubectl("apply", "-f", WORKLOAD_CRD_PATH)
        control_plane.run_helm(
            "install", *RELEASE_ARGUMENTS, "--create-namespace", *IMAGE_ARGUMENTS
        )
        wait_until(lambda: control_plane.run_kubectl("get", "alrounds,rayjobs,workloads") == "")
        # Started last, so that its garbage collector discovers the CRDs immediately.
        with control_plane.run_server("kube-controller-manager", controller_manager_flags):
            yield control_plane
