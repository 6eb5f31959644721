# Stochastic Moving MNIST. SOURCE holds MNIST's image files, packed with gzip or not.
# The clips are generated: 4.3 GB of them. --limit N makes N for each split.
layout: moving-digits
size: 64
generate:
  train: {file: "train-images?idx3-ubyte*", clips: 10000, frames: 30}
  val: {file: "train-images?idx3-ubyte*", clips: 256, frames: 100}
  test: {file: "t10k-images?idx3-ubyte*", clips: 256, frames: 100}
splits:
  train: {match: train/*}
  val: {match: val/*}
  test: {match: test/*}
