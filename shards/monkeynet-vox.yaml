# VoxCeleb faces, as cropped for Monkey-Net.
# SOURCE holds train/ and test/, with one frame strip, video or frame folder for each clip.
# Stored as JPEG, because it is large. Add --lossless for exact targets.
size: 256
fit: stretch
cuts: false
keep_bars: true
draw_dead: true
splits:
  train: {match: train/*}
  test: {match: test/*}
