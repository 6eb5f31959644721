"""The file that MLflow runs to load a registered model. It is copied into the model, and imports nothing of ours.

The model's own copy of Frameloom is loaded under a name of its own, so that it neither meets an installed
Frameloom nor the copy in another model.
"""

import importlib
import importlib.util
import sys
import uuid
from pathlib import Path

from mlflow.models import set_model
from mlflow.pyfunc import PythonModel


class FrameloomModel(PythonModel):
    _skip_type_hint_validation = True  # the signature describes the input

    # No annotations on these two: MLflow would take them for the model's signature.
    def load_context(self, context):  # type: ignore[no-untyped-def]
        name = f"frameloom_{uuid.uuid4().hex}"
        spec = importlib.util.spec_from_file_location(name, Path(context.artifacts["source"], "__init__.py"))
        sys.modules[name] = importlib.util.module_from_spec(spec)
        device = importlib.import_module(f"{name}.models.tensors").best_device()
        self.model = importlib.import_module(f"{name}.models.weights").read_model(
            Path(context.artifacts["model"]), device
        )

    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]
        return self.model.predict(model_input, params)


set_model(FrameloomModel())
