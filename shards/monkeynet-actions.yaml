# Monkey-Net's Weizmann actions, in its published split.
# SOURCE holds train/ and test/, with one frame strip, video or frame folder for each clip.
# That split leaks: most test clips have their mirror image in train. --split auto gives an honest one.
size: 64
fit: stretch
lossless: true
cuts: false
keep_bars: true
draw_dead: true
splits:
  train: {match: train/*}
  test: {match: test/*}
