"""``/healthz`` and ``/metrics``. They need no login, so they hold only counts and the site's own names."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from dicomnode.console.site import TheSite
from dicomnode.records.schema import DeliveryState
from dicomnode.records.status import read_status

router = APIRouter(tags=["Monitoring"])

_FLAGS = ("alert", "failed", "held", "estimated", "parked", "gaps", "fetch")


@router.get("/healthz", responses={503: {"description": "The node is not listening for images."}})
def health(site: TheSite, response: Response) -> dict[str, str | int]:
    """200 while the node listens for images. A destination that is down is no reason to restart it."""
    status = read_status(site.folder)
    response.status_code = 200 if status["ready"] else 503
    return {"status": "ok" if status["ready"] else "not listening", "problems": len(status["problems"])}


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def metrics(site: TheSite) -> Response:
    """Counts for Prometheus."""
    return Response(generate_latest(_Status(read_status(site.folder))), media_type=CONTENT_TYPE_LATEST)


class _Status(Collector):
    def __init__(self, status: dict[str, Any]) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status, work = self._status, self._status["work"]
        for name, meaning, value in (
            ("ready", "1 while the node listens for images", status["ready"]),
            ("problems", "Problems that `dicomnode status` lists", len(status["problems"])),
            ("free_bytes", "Free space on the data folder's disk", status["free_bytes"] or 0),
            ("series_receiving", "Series that are not complete yet", work["series_receiving"]),
            ("images_to_convert", "Images in the queue", work["images_to_convert"]),
            ("self_check_risen", "Self-checks whose error has risen", _risen(status)),
        ):
            yield GaugeMetricFamily(f"dicomnode_{name}", meaning, value)

        events = CounterMetricFamily("dicomnode_events", "Audit rows", labels=["event"])
        for event, total in (dict.fromkeys(("received", "converted", "sent"), 0) | status["totals"]).items():
            events.add_metric([event], total)
        flagged = GaugeMetricFamily("dicomnode_flagged_series", "Series that need a person", labels=["kind"])
        kinds = Counter(flag["kind"] for flag in status["flagged"])
        for kind in _FLAGS:
            flagged.add_metric([kind], kinds[kind])
        paused = GaugeMetricFamily(
            "dicomnode_paused", "Paused rules and destinations", labels=["kind", "name"]
        )
        for one in status["paused"]:
            paused.add_metric([one["kind"], one["name"]], 1)
        yield from (events, flagged, paused, *self._destinations())

    def _destinations(self) -> Iterator[Metric]:
        label = ["destination"]
        sent = CounterMetricFamily("dicomnode_destination_sent", "Images stored", labels=label)
        failures = GaugeMetricFamily("dicomnode_destination_failures", "Failures in a row", labels=label)
        outbox = GaugeMetricFamily("dicomnode_outbox_images", "Images waiting", labels=[*label, "state"])
        for box in self._status["destinations"]:
            sent.add_metric([box["name"]], box["sent"])
            failures.add_metric([box["name"]], box["failures"])
            for state in DeliveryState:
                outbox.add_metric([box["name"], state], box[state])
        yield from (sent, failures, outbox)


def _risen(status: dict[str, Any]) -> int:
    """Only a count: a scanner's name is text from DICOM."""
    return sum(check["risen"] for check in status["self_check"])
