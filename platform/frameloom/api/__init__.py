"""The commands as functions. A keyword is also a flag, and its line under `Args` is also its help."""
