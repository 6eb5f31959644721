"""Videos and pictures in and out: the only code that knows containers and colour."""
