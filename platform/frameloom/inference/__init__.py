"""Any model's task, applied to files and behind HTTP."""
