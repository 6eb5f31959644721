"""Network parts that several models use."""
