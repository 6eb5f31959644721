"""Sends a video to `frameloom serve`, shows the progress, and saves the result. Ctrl-C cancels the work.

python examples/serve_client.py http://127.0.0.1:8000/interpolate in.mp4 out.mp4 fps=60
"""

import json
import os
import shutil
import sys

import requests

endpoint, source, output, *options = sys.argv[1:]
headers = {"Accept": "application/x-frameloom-progress"}
if token := os.environ.get("FRAMELOOM_SERVE_TOKEN"):
    headers["Authorization"] = f"Bearer {token}"
fields = [option.split("=", 1) for option in options]

with open(source, "rb") as video:
    answer = requests.post(endpoint, fields, files={"input": video}, headers=headers, stream=True, timeout=60)
if not answer.ok:
    sys.exit(answer.text)
while "status" not in (line := json.loads(answer.raw.readline())):
    print(f"{line['done']} of {line['total'] or '?'} frames", file=sys.stderr)
if line["status"] != 200:
    sys.exit(line["detail"])
with open(output, "wb") as file:
    shutil.copyfileobj(answer.raw, file)
