# Vimeo90K triplets: sequences/00001/0001/im1.png ... im3.png, beside tri_trainlist.txt and tri_testlist.txt.
layout: tuples
files:
  - sequences/{name}/im1.png
  - sequences/{name}/im2.png
  - sequences/{name}/im3.png
size: native
lossless: true
cuts: false
keep_bars: true
draw_dead: true
splits:
  train: {lists: tri_trainlist.txt}
  test: {lists: tri_testlist.txt}
