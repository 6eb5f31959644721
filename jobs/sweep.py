"""`ray job submit -- python jobs/sweep.py ARGS` is `frameloom sweep ARGS`."""

from launch import launch

if __name__ == "__main__":
    launch("sweep")
