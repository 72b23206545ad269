"""Every record kind under its name, as in `r.Dispatch`."""

from wavespan.schemas.records import DERIVED_KINDS, STORED_KINDS

globals().update({kind.__name__: kind for kind in (*STORED_KINDS, *DERIVED_KINDS)})
