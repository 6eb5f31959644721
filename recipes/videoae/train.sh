#!/usr/bin/env bash
# Trains builtin:videoae on generated footage, in the current folder, and writes it to ./videoae.
# To ship it, put that folder in place of platform/frameloom/builtin/videoae.
set -euo pipefail

python "$(dirname "$0")/footage.py" leaves
frameloom train videoae-small --data leaves --name videoae
frameloom export models:/videoae/latest videoae
sed -i "s|$PWD/||" videoae/README.md videoae/lineage.json  # the dataset's path means nothing elsewhere
