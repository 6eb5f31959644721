"""Frame interpolation by bilateral motion: BMBC (Park, Ko, Lee and Kim, ECCV 2020) and a small relative."""
