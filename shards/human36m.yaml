# Human3.6M skeletons, from SUBJECT/ACTION-TAKE/annot.h5 as h36m-fetch writes them, with every frame kept.
# Needs h5py. Takes the first camera and 17 joints.
layout: human36m
splits:
  train: {match: [S1/*, S5/*, S6/*, S7/*, S8/*]}
  test: {match: [S9/*, S11/*]}
