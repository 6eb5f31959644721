"""From footage to a version of a dataset."""
