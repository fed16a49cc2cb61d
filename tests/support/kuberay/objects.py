"""The fake controllers' access to the objects of one namespace."""

from alround_operator.runtime.client import format_timestamp


class ObjectStore:
    def __init__(self, client, namespace_name, get_time):
        self.client = client
        self.namespace_name = namespace_name
        self.get_time = get_time

    def get_timestamp(self):
        return format_timestamp(self.get_time())

    def get_object(self, kind, name):
        return self.client.get_object(kind, self.namespace_name, name)

    def list_objects(self, kind):
        return list(self.client.iter_objects(kind, self.namespace_name))

    def delete_object(self, kind, name):
        self.client.delete_object(kind, self.namespace_name, name)

    def create_child(self, owner_kind, owner, kind, manifest):
        reference = {"apiVersion": owner_kind.api_version, "kind": owner_kind.name}
        reference |= {field: owner["metadata"][field] for field in ("name", "uid")}
        metadata = {
            **manifest["metadata"],
            "namespace": self.namespace_name,
            "ownerReferences": [reference | {"controller": True}],
        }
        header = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata}
        return self.client.create_object(manifest | header)

    def update_status(self, kind, resource, **fields):
        """Set the status fields that differ. None removes one."""
        status = resource.get("status", {})
        if changes := {name: value for name, value in fields.items() if status.get(name) != value}:
            self.client.patch_object(kind, resource, {"status": changes}, "status")

    def build_condition(self, condition_type, status, reason, message):
        condition = {"type": condition_type, "status": status, "reason": reason, "message": message}
        return condition | {"lastTransitionTime": self.get_timestamp()}
