# The UCF101 triplets that Deep Voxel Flow selected, for testing. SOURCE is ucf101_interp_ours.
# Its frame_01_ours.png is another model's output, and is left out.
layout: tuples
files:
  - "{name}/frame_00.png"
  - "{name}/frame_01_gt.png"
  - "{name}/frame_02.png"
size: native
lossless: true
cuts: false
keep_bars: true
draw_dead: true
splits:
  test: {match: "*"}
