"""`ray job submit -- python jobs/doctor.py ARGS` is `frameloom doctor ARGS`."""

from launch import launch

if __name__ == "__main__":
    launch("doctor")
