# HMDB51 in its first official split. SOURCE holds CLASS/NAME.avi and, anywhere, the CLASS_test_split1.txt lists.
include: "*.avi"
label: folder
size: 256
fit: stretch
lossless: true
keep_bars: true
draw_dead: true
splits:
  train: {lists: "*_test_split1.txt", mark: 1}
  test: {lists: "*_test_split1.txt", mark: 2}
