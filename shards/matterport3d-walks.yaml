# Walks through Matterport3D, rendered with Habitat: SPLIT/SCENE_0000/trajectory_train.mp4, or a folder of frames.
size: 256
lossless: true
cuts: false
keep_bars: true
draw_dead: true
splits:
  train: {match: train/*}
  val: {match: val/*}
  test: {match: test/*}
