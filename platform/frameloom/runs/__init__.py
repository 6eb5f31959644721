"""What a run or a sweep is, without Ray: its request, its record, its resume rules and its search."""
