"""`ray job submit -- python jobs/shard.py ARGS` is `frameloom shard ARGS`."""

from launch import launch

if __name__ == "__main__":
    launch("shard")
