"""`frameloom sweep`: Ray Tune runs the trials, Optuna proposes them and ASHA stops the poor ones."""
