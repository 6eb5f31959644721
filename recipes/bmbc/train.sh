#!/usr/bin/env bash
# train.sh FOOTAGE
# Trains builtin:bmbc in the current folder, and writes it to ./bmbc. README.md says what FOOTAGE holds.
# To ship it, put that folder in place of platform/frameloom/builtin/bmbc.
set -euo pipefail
recipe=$(dirname "$0")

frameloom shard "$1" data --recipe "$recipe/shards.yaml"
frameloom train --config "$recipe/train.yaml" --data data --name bmbc
frameloom export models:/bmbc/latest bmbc
cat "$recipe/credits.md" >> bmbc/README.md
