# bmbc-small, on larger crops and for longer.
preset: bmbc-small
steps: 18000
batch_size: 3
lr: 0.002
crop: 128
model:
  context: 64
  scenes: 2
  structure_weight: 0.15
