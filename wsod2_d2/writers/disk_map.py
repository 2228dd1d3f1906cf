"""A dictionary in a temporary file, so that millions of names take no memory."""

import json
import sqlite3
from collections.abc import Iterator
from typing import Any


class DiskMap:
    """From text to JSON values. Keys keep the order in which they first came."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")  # SQLite deletes this file when it is closed
        self._db.execute("CREATE TABLE map (key TEXT UNIQUE, value TEXT)")

    def __setitem__(self, key: str, value: Any) -> None:
        statement = (
            "INSERT INTO map VALUES (?, ?) ON CONFLICT(key) DO UPDATE SET value = excluded.value"
        )
        self._db.execute(statement, (json.dumps(key), json.dumps(value)))

    def get(self, key: str, default: Any = None) -> Any:
        row = self._db.execute("SELECT value FROM map WHERE key = ?", (json.dumps(key),)).fetchone()
        return json.loads(row[0]) if row else default

    def __iter__(self) -> Iterator[str]:
        return (
            json.loads(key) for (key,) in self._db.execute("SELECT key FROM map ORDER BY rowid")
        )

    def __len__(self) -> int:
        return self._db.execute("SELECT count(*) FROM map").fetchone()[0]
