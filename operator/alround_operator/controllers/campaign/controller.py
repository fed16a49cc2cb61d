"""Implements `Controller` for ALCampaigns: which events cause which campaigns to be reconciled."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from alround_operator.controllers.campaign.reconcile import reconcile_campaign
from alround_operator.controllers.campaign.rounds import CAMPAIGN_KIND, CAMPAIGN_LABEL, ROUND_KIND
from alround_operator.metrics import StatusCache
from alround_operator.runtime.client import KubernetesClient, KubernetesObject
from alround_operator.runtime.controller import Watch, WatchEvent, build_child_watch
from alround_operator.runtime.work_queue import ObjectKey, Priority


class CampaignController:
    name = "campaign"
    kind = CAMPAIGN_KIND

    def __init__(self, client: KubernetesClient) -> None:
        self._client = client
        self.statuses = StatusCache()  # used only for metrics
        self.watches: Sequence[Watch] = [
            Watch(CAMPAIGN_KIND, self._handle_campaign_event),
            build_child_watch(ROUND_KIND, CAMPAIGN_LABEL),
        ]

    def resync(self, resources: Iterable[KubernetesObject]) -> dict[ObjectKey, Priority]:
        keys = map(ObjectKey.from_object, self.statuses.record_listing(resources))
        return dict.fromkeys(keys, Priority.LOW)

    def reconcile(self, key: ObjectKey) -> datetime | None:
        return reconcile_campaign(self._client, key)

    def _handle_campaign_event(self, event: WatchEvent) -> list[ObjectKey]:
        self.statuses.record_event(event)
        return [ObjectKey.from_object(event.resource)]
