# HMDB51 as CLASS/NAME.avi, split by class. Which classes published results hold out is not known: edit the lists.
include: "*.avi"
label: folder
size: 256
fit: stretch
lossless: true
keep_bars: true
draw_dead: true
splits:
  train: {match: "*"}
  val: {match: walk/*}
  test: {match: [stand/*, run/*]}
