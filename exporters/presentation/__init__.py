"""How records are shown, whatever the format: categories, names, attributes and labels.

`kinds.Presenter` describes a batch as columns and lookup tables, so an encoder needs to know no
record kind. `labels` names processes, agents and queues, and `metrics` names sensor readings.
"""
