"""A script that loads a registered version by MLflow alone, and predicts on its example."""

import sys

if __name__ == "__main__":
    import mlflow.pyfunc
    import numpy as np

    model = mlflow.pyfunc.load_model(sys.argv[1])
    for name, values in model.predict(model.input_example).items():
        if not values.size or not np.isfinite(values).all():
            sys.exit(f"its {name} is empty or not finite")
