# bmbc-small, on larger crops and for longer.
preset: bmbc-small
steps: 9000
batch_size: 4
lr: 0.002
crop: 96
model:
  context: 64
  scenes: 2
  structure_weight: 0.1
