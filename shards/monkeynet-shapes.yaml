# Monkey-Net's moving shapes.
# SOURCE holds train/ and test/, with one frame strip, video or frame folder for each clip.
size: 64
fit: stretch
lossless: true
cuts: false
keep_bars: true
draw_dead: true
splits:
  train: {match: train/*}
  test: {match: test/*}
