# Pairs of views of Matterport3D, rendered with Habitat: mp3d_SPLIT/000000/im0.png and im1.png, or SPLIT/...
layout: tuples
files:
  - "{name}/im0.png"
  - "{name}/im1.png"
size: 256
lossless: true
cuts: false
keep_bars: true
draw_dead: true
splits:
  train: {match: [train/*, mp3d_train/*]}
  val: {match: [val/*, mp3d_val/*]}
  test: {match: [test/*, mp3d_test/*]}
