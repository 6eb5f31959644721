"""`ray job submit -- python jobs/train.py ARGS` is `frameloom train ARGS`."""

from launch import launch

if __name__ == "__main__":
    launch("train")
