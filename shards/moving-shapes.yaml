# Generated clips of one moving circle or square, like Monkey-Net's shapes set: 3.2 GB. Each sample's JSON has the
# true centres. Nothing is read from SOURCE, so name any folder. --limit N makes N clips for each split.
layout: moving-shapes
size: 64
generate:
  train: {clips: 6400, frames: 32}
  val: {clips: 200, frames: 32}
  test: {clips: 1600, frames: 32}
splits:
  train: {match: train/*}
  val: {match: val/*}
  test: {match: test/*}
