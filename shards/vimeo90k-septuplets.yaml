# Vimeo90K septuplets: sequences/00001/0001/im1.png ... im7.png, beside sep_trainlist.txt and sep_testlist.txt.
layout: tuples
files:
  - sequences/{name}/im1.png
  - sequences/{name}/im2.png
  - sequences/{name}/im3.png
  - sequences/{name}/im4.png
  - sequences/{name}/im5.png
  - sequences/{name}/im6.png
  - sequences/{name}/im7.png
size: native
lossless: true
cuts: false
keep_bars: true
draw_dead: true
splits:
  train: {lists: sep_trainlist.txt}
  test: {lists: sep_testlist.txt}
