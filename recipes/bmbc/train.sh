#!/usr/bin/env bash
# train.sh FOOTAGE
# Trains builtin:bmbc in the current folder, and writes it to ./bmbc. README.md says what FOOTAGE holds.
# To ship it, put that folder in place of platform/frameloom/builtin/bmbc.
set -euo pipefail
recipe=$(dirname "$0")

frameloom shard "$1" data --recipe "$recipe/shards.yaml"
frameloom train --config "$recipe/train.yaml" --data data --name bmbc
frameloom export models:/bmbc/latest bmbc
sed -i "s|$PWD/||" bmbc/README.md bmbc/lineage.json  # the dataset's path means nothing elsewhere
cat "$recipe/credits.md" >> bmbc/README.md
