# RealEstate10K. SOURCE holds frames in dataset/SPLIT/ID/TIMESTAMP.jpg and cameras in RealEstate10K/SPLIT/ID.txt.
# Stored as JPEG, because it is large. Add --lossless for exact targets.
layout: frames
include: dataset/*
cameras: RealEstate10K/{parent}/{name}.txt
size: 256
fit: stretch
cuts: false
keep_bars: true
draw_dead: true
splits:
  train: {match: train/*}
  test: {match: test/*}
