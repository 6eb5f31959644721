"""Scoring a model on held-out clips."""
