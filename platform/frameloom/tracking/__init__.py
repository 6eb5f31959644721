"""All that imports MLflow."""
