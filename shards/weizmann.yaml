# Weizmann actions as Point-to-Point generation uses them. SOURCE holds person-centred crops, as videos,
# frame folders or frame strips. The first two thirds of each train, and the rest test.
size: 64
lossless: true
cuts: false
keep_bars: true
draw_dead: true
time_split: {train: 2, test: 1}
