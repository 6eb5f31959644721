"""Which frames a step gets, and their augmentation. Plain array code that reads nothing."""
