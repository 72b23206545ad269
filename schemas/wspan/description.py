"""The description of its record kinds that every capture carries."""

from typing import Any

from ..fields import fields_of, kind_name, row_size
from ..records import STORED_KINDS

FORMAT_VERSION = 1


def describe_kinds() -> dict[str, Any]:
    """This release's kinds and fields, as the JSON object that opens a capture."""
    return {
        "version": FORMAT_VERSION,
        "kinds": [
            {
                "id": kind.KIND,
                "name": kind_name(kind),
                "size": row_size(kind),
                "fields": [[f.name, f.scalar.name, f.offset] for f in fields_of(kind)],
            }
            for kind in STORED_KINDS
        ],
    }
