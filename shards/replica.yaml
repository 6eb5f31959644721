# Pairs of views of Replica, for testing a Matterport3D model: 000000/im0.png and im1.png.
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
  test: {match: "*"}
