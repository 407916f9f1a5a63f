"""Tells `!system/files` of each sealed file of users' messages, once.

What was told is read from the topic itself, so a crash after a seal only delays its message.
"""

from bus_core import codec, wire
from bus_core.log.commit import Publish
from bus_core.log.filter import Filter
from bus_core.log.log import Log
from bus_core.log.windows import Scan
from bus_core.message import Draft
from bus_core.patterns import Patterns
from bus_core.wire.columns import drafts_to_arrow

TOPIC = "!system/files"


class Seals:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._told: set[str | None] | None = None
        """Checksums, which are the messages' ids."""

    def _read_told(self) -> set[str | None]:
        wanted = Filter(Patterns.parse([TOPIC]))
        scan = Scan(wanted, self._log.journal.tail.head, columns=("seq", "size", "id"))
        windows = self._log.reader.scan(scan, 0)
        return {sha256 for window in windows for sha256 in window.batch["id"].to_pylist()}

    def announce(self) -> None:
        if self._told is None:
            self._told = self._read_told()
        catalog = self._log.catalog
        sealed = [file for file in catalog if file.state == "sealed" and not file.store.system]
        infos = [catalog.info(file) for file in sealed if file.contents.sha256 not in self._told]
        drafts = [
            Draft(
                TOPIC, info.store, info.sha256, content_type=wire.JSON, payload=codec.to_json(info)
            )
            for info in infos
        ]
        if drafts:
            self._log.publish(Publish(drafts_to_arrow(drafts)))
            self._told.update(info.sha256 for info in infos)
