"""Load-tests `frameloom serve` on loopback, and sets its latency against calling the model directly.

    python benchmarks/serving.py MODEL A.png B.png [--seconds 20]

MODEL is a Point-to-Point model. A third of the requests under load are bad, in three ways.
"""

import argparse
import itertools
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import requests

import frameloom
from frameloom.inference.files import apply
from frameloom.inference.options import Encoding
from frameloom.media.reader import read_image

sys.path.append(str(Path(__file__).parents[1] / "infra"))
from services import free_ports, running, wait_until


def percentiles(seconds: list[float]) -> str:
    return "median {:.0f} ms, 95% {:.0f} ms".format(*np.percentile(seconds, [50, 95]) * 1000)


def timed(work) -> str:
    seconds = []
    for _ in range(60):
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    return percentiles(seconds[10:])


def load(url: str, kinds: list, clients: int, seconds: float) -> None:
    answers, until = defaultdict(list), time.monotonic() + seconds

    def client(number: int) -> None:
        for files, fields in itertools.islice(itertools.cycle(kinds), number, None):
            if (began := time.monotonic()) > until:
                return
            answer = requests.post(url, files=files, data=fields, timeout=60)
            answers[answer.status_code].append(time.monotonic() - began)
            time.sleep(int(answer.headers.get("Retry-After", 0)))

    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(client, range(clients)))
    for status, own in sorted(answers.items()):
        print(f"{clients} clients, {status}: {len(own) / seconds:.1f} a second, {percentiles(own)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("points", nargs=2)
    parser.add_argument("--seconds", type=float, default=20)
    given, [port] = parser.parse_args(), free_ports(1)
    model, pictures = frameloom.load_model(given.model, "p2p"), [read_image(path, (64, 64)) for path in given.points]
    good = [("points", (Path(path).name, Path(path).read_bytes())) for path in given.points]
    bad = [([good[0], ("points", ("x.png", b"text"))], {}), (good, {"frames": 10**6}), (good, {"frames": "ten"})]
    with tempfile.TemporaryDirectory() as scratch:
        arguments = model.config, lambda: model, {"points": given.points}, f"{scratch}/out.mp4", Encoding()
        print("arrays to arrays:", timed(lambda: model.generate(pictures)))
        print("files to .mp4, in this process:", timed(lambda: apply(model.config.task(), *arguments)))
        command = [sys.executable, "-m", "frameloom", "serve", given.model, "--port", port]
        with running(command, Path(scratch, "log.txt")) as server:
            url = f"http://127.0.0.1:{port}/generate"
            wait_until(lambda: requests.post(url, files=good).raise_for_status())
            print("over HTTP, one client:", timed(lambda: requests.post(url, files=good).raise_for_status()))
            for clients in (4, 64, 64):
                load(url, [kind for one in bad for kind in ((good, {}), (good, {}), one)], clients, given.seconds)
                print(f"memory: {psutil.Process(server.pid).memory_full_info().pss / 1e6:.0f} MB")
            server.terminate()
            server.wait()


if __name__ == "__main__":
    main()
