"""The manager, running the round controller and a second controller for a fictitious kind."""

import queue
import threading
from collections import defaultdict
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from alround_operator.controllers.round.controller import RoundController
from alround_operator.controllers.round.resource import ROUND_KIND
from alround_operator.runtime.client import ApiError, ResourceKind
from alround_operator.runtime.controller import build_child_watch
from alround_operator.runtime.manager import Manager
from alround_operator.runtime.work_queue import ObjectKey, Priority
from alround_operator.settings import Settings
from testkit.servers import wait_until

WIDGET_KIND = ResourceKind("example.test/v1", "Widget")
CONFIG_MAP_KIND = ResourceKind("v1", "ConfigMap")
OWNER_LABEL = "example.test/widget"
TIMEOUT_SECONDS = 20


def make_object(name, labels=None):
    metadata = {"namespace": "team", "name": name, "generation": 1, "resourceVersion": "1"}
    return {"metadata": metadata | {"labels": labels or {}}, "spec": {}, "status": {}}


class FakeClient:
    """Lists one object named `one` of each installed kind, and serves queued watch events."""

    def __init__(self):
        self.installed_kinds = {ROUND_KIND, WIDGET_KIND}
        self.events = defaultdict(queue.Queue, {CONFIG_MAP_KIND: queue.Queue()})
        self.requested_objects = []

    def iter_objects(self, kind, namespace):
        if kind not in self.installed_kinds:
            raise ApiError(404, f"{kind.plural} not found")
        yield make_object("one")

    def get_object(self, kind, namespace, name):
        self.requested_objects.append((kind, name))

    def fetch_resource_version(self, kind, namespace, label_selector):
        return "1"

    def watch_objects(self, kind, namespace, label_selector, resource_version):
        try:
            yield {"type": "MODIFIED", "object": self.events[kind].get(timeout=0.1)}
        except queue.Empty:
            return

    def send_child_event(self, owner_name):
        self.events[CONFIG_MAP_KIND].put(make_object("child", {OWNER_LABEL: owner_name}))


class WidgetController:
    name = "widget"
    kind = WIDGET_KIND
    watches = (build_child_watch(CONFIG_MAP_KIND, OWNER_LABEL),)

    def __init__(self):
        self.reconciled_names = []

    def resync(self, resources):
        return {ObjectKey.from_object(resource): Priority.LOW for resource in resources}

    def reconcile(self, key):
        is_first_reconcile = key.name not in self.reconciled_names
        self.reconciled_names.append(key.name)
        if key.name == "failing":
            raise ValueError("reconcile failed")
        return datetime.now(UTC) if key.name == "requeued" and is_first_reconcile else None


@pytest.fixture
def client():
    return FakeClient()


@pytest.fixture
def widgets():
    return WidgetController()


@pytest.fixture
def elector():
    return SimpleNamespace(is_leader=True, renew_or_acquire=lambda: None)


@pytest.fixture
def start_manager(client, widgets, elector):
    controllers = [widgets, RoundController(client, Settings())]
    manager = Manager(controllers, client, elector, namespaces=[], resync_seconds=3600)
    thread = threading.Thread(target=manager.run_controllers)

    def start_thread():
        thread.start()
        return manager

    yield start_thread
    manager.request_stop()
    thread.join()


def test_manager_resyncs_each_controller(start_manager, client, widgets):
    start_manager()
    wait_until(lambda: "one" in widgets.reconciled_names, TIMEOUT_SECONDS)
    wait_until(lambda: (ROUND_KIND, "one") in client.requested_objects, TIMEOUT_SECONDS)


def test_manager_routes_child_event_only_to_watching_controller(start_manager, client, widgets):
    start_manager()
    client.send_child_event("two")
    wait_until(lambda: "two" in widgets.reconciled_names, TIMEOUT_SECONDS)
    assert (ROUND_KIND, "two") not in client.requested_objects


def test_manager_requeues_at_returned_time(start_manager, client, widgets):
    start_manager()
    client.send_child_event("requeued")
    wait_until(lambda: widgets.reconciled_names.count("requeued") == 2, TIMEOUT_SECONDS)


def test_manager_continues_after_reconcile_error(start_manager, client, widgets, caplog):
    start_manager()
    client.send_child_event("failing")
    client.send_child_event("two")
    wait_until(lambda: "two" in widgets.reconciled_names, TIMEOUT_SECONDS)
    assert [record.fields for record in caplog.records] == [{"widget": "team/failing"}]


def test_manager_runs_other_controllers_if_one_kind_is_not_installed(start_manager, client):
    client.installed_kinds.remove(WIDGET_KIND)
    manager = start_manager()
    wait_until(lambda: (ROUND_KIND, "one") in client.requested_objects, TIMEOUT_SECONDS)
    assert not manager.is_ready()


def test_manager_reconciles_only_as_leader(start_manager, elector, widgets):
    elector.is_leader = False
    manager = start_manager()
    wait_until(manager.is_ready, TIMEOUT_SECONDS)
    assert widgets.reconciled_names == []
    elector.is_leader = True
    wait_until(lambda: "one" in widgets.reconciled_names, TIMEOUT_SECONDS)
