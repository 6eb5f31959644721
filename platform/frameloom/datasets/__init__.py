"""The shard format: writing it from footage, and reading clips back."""
