# Which clips builtin:bmbc is trained on, and which are held out.
size: native
keep_bars: true
draw_dead: true
splits:
  train:
    names: [again, brother, eat, hungry, learn, milk, "no", sorry, student, "yes", one-by-one-person-detection, bigbuckbunny]
  val: {names: [book, sister]}
  test: {names: [help, please, want]}
