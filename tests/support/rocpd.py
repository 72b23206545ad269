"""Small rocpd databases, for what the corpus lacks. A table has only the columns that rows use."""

import json
import sqlite3
from contextlib import closing

T = 8_306_020_565_922_417  # odd, and near the end of what a float can count


def write_tables(path, tables, suffix="", prefix="rocpd_"):
    """Add tables, each a list of rows. A row without an id gets the next one."""
    with closing(sqlite3.connect(path)) as database, database:
        for name, rows in tables.items():
            table = '"' + f"{prefix}{name}{suffix}".replace('"', '""') + '"'
            columns = list(dict.fromkeys(key for row in rows for key in row if key != "id"))
            declared = "".join(f', "{column}"' for column in columns)
            database.execute(f"CREATE TABLE {table} (id INTEGER PRIMARY KEY{declared})")
            values = [[row.get(key) for key in ("id", *columns)] for row in rows]
            database.executemany(
                f"INSERT INTO {table} VALUES (?{', ?' * len(columns)})",
                [[json.dumps(v) if isinstance(v, dict) else v for v in row] for row in values],
            )
    return path


def dispatch(number, **changes):
    """A row of `kernel_dispatch` in `recording`."""
    start = T + 100 * number
    return {
        "pid": 7,
        "tid": 1,
        "agent_id": 1,
        "queue_id": 16,
        "stream_id": 0,
        "kernel_id": 5,
        "dispatch_id": number,
        "start": start,
        "end": start + 11,
        "event_id": 1,
        "grid_size_x": 512,
        "workgroup_size_x": 64,
        "group_segment_size": 128,
    } | changes


def recording(pid=7, kernel="gemm(float*)"):
    """Schema 3 tables of a process that launches one kernel."""
    return {
        "metadata": [{"tag": "schema_version", "value": "3"}],
        "info_node": [{"id": 9, "hostname": "node3"}],
        "info_process": [{"id": pid, "nid": 9, "pid": pid, "command": "/bin/train --fast"}],
        "info_thread": [{"id": 1, "tid": 4001, "name": "main"}],
        "info_agent": [
            {"id": 0, "type": "CPU", "type_index": 0},
            {"id": 1, "type": "GPU", "type_index": 0, "name": "gfx942"},
        ],
        "info_kernel_symbol": [{"id": 5, "kernel_name": "_Z4gemmPf.kd", "display_name": kernel}],
        "string": [{"string": "HIP_RUNTIME_API_EXT"}, {"string": "hipLaunchKernel"}],
        "event": [{"stack_id": 40}, {"stack_id": 40, "category_id": 1}],
        "region": [{"pid": 7, "tid": 1, "start": T, "end": T + 5, "name_id": 2, "event_id": 2}],
        "kernel_dispatch": [dispatch(1)],
    }
