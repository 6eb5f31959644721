"""`ray job submit -- python jobs/evaluate.py ARGS` is `frameloom evaluate ARGS`."""

from launch import launch

if __name__ == "__main__":
    launch("evaluate")
