"""A task applied to every video of a folder or bucket. `cluster/batch.py` spreads it over actors."""
