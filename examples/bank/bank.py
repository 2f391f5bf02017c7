"""Checks a bank's books after every transaction that `unbottle relay --format transactions` writes.

Usage: bank.py BROKERS TOPIC
"""

import json
import sys
from collections.abc import Iterator
from typing import Any

from confluent_kafka import Consumer, KafkaException

Json = dict[str, Any]


def transactions(consumer: Consumer) -> Iterator[tuple[Json, list[Json]]]:
    """Yields each transaction's last part, and the events of all its parts."""
    parts: list[Json] = []
    while True:
        if (record := consumer.poll(1.0)) is None:
            continue
        if error := record.error():
            raise KafkaException(error)
        part = json.loads(record.value() or b"")
        if part["version"] != 1:
            sys.exit(f"unknown version {part['version']}")
        if part["part"] == 1:
            parts = []
        parts.append(part)
        if part["part"] != len(parts) or part["id"] != parts[0]["id"]:
            sys.exit(f"part {part['part']} of {part['id']} is out of place")
        if part["last"]:
            yield part, [event for each in parts for event in each["events"]]


def apply(balances: dict[int, int], event: Json) -> None:
    if event["op"] in ("truncate", "remove"):
        balances.clear()
    if "before" in event:
        del balances[event["before"]["id"]]
    if "after" in event:
        balances[event["after"]["id"]] = int(event["after"]["balance"])  # a bigint is a string


def main(brokers: str, topic: str) -> None:
    consumer = Consumer(
        {
            "bootstrap.servers": brokers,
            "group.id": "bank-python",
            "isolation.level": "read_committed",
            # The balances are in memory, so each run starts over. Otherwise, commit after a last part.
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
        }
    )
    consumer.subscribe([topic])
    balances: dict[int, int] = {}
    transfers = 0
    for transaction, events in transactions(consumer):
        if transaction["stale"]:
            sys.exit(f"a migration has left {transaction['stale']} stale")
        expected = transfers + 1
        for event in events:
            if event.get("table") == "public.accounts":
                apply(balances, event)
            elif event.get("table") == "public.counter" and "after" in event:
                transfers = event["after"]["transfers"]
        if total := sum(balances.values()):
            sys.exit(f"torn: the balances add up to {total} at {transaction['lsn']}")
        if transfers != expected and not transaction["snapshot"]:
            sys.exit(f"repeated or missing: transfer {transfers} came in place of {expected}")
        owed = sum(balance for balance in balances.values() if balance > 0)
        print(f"transfer {transfers}: {len(balances)} accounts, {owed} owed", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2])
