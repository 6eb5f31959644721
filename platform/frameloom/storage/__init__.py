"""Paths and URLs: whole-or-nothing writes, retries and leases."""
