"""All that imports Ray."""

import os

# Ray reads these when it is imported.
os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"  # or `uv run` uploads this folder, and builds it for every worker
os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"  # or a straggling thread could start a Ray without our safeguards
