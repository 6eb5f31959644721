"""The small network: it trains in minutes, and runs on HD video on a CPU."""
