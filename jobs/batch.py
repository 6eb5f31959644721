"""`ray job submit -- python jobs/batch.py ARGS` is `frameloom batch ARGS`."""

from launch import launch

if __name__ == "__main__":
    launch("batch")
