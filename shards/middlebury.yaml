# Middlebury's "Other" scenes, for testing. SOURCE holds other-data/ and other-gt-interp/.
layout: tuples
files:
  - other-data/{name}/frame10.png
  - other-gt-interp/{name}/frame10i11.png
  - other-data/{name}/frame11.png
size: native
lossless: true
cuts: false
keep_bars: true
draw_dead: true
splits:
  test: {match: "*"}
