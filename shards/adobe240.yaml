# Adobe240, for testing interpolation at any time. SOURCE holds the 240 fps videos.
# The clips and the size that published results use are not known: this takes every video, at 640×360.
size: 640x360
lossless: true
cuts: false
keep_bars: true
draw_dead: true
splits:
  test: {match: "*"}
