"""Times the paper's network on one 448×256 pair, with random weights.

    python benchmarks/interpolate_paper.py

Times are also given in units of one 3×3 convolution of 32×256×16×16 values, which carry over roughly between CPUs.
"""

import timeit
from functools import partial

import torch

from frameloom.models.catalog import preset
from frameloom.models.tensors import place, tune_host


@torch.inference_mode()
def main():
    tune_host()
    cpu = torch.device("cpu")
    convolution = place(torch.nn.Conv2d(256, 256, 3, padding=1), cpu)
    maps = torch.rand(32, 256, 16, 16).contiguous(memory_format=torch.channels_last)
    unit = min(timeit.repeat(partial(convolution, maps), number=1, repeat=6))
    print(f"unit: {1000 * unit:.1f} ms on {torch.get_num_threads()} threads")
    model, (first, last) = place(preset("bmbc-vimeo90k").build(), cpu), torch.rand(2, 1, 3, 256, 448)
    for factor, repeats in (2, 2), (8, 1):
        work = partial(model.interpolate, first, last, [step / factor for step in range(1, factor)])
        seconds = min(timeit.repeat(work, number=1, repeat=repeats))
        print(f"×{factor}: {seconds:.2f} s, {seconds / unit:.0f} units")


if __name__ == "__main__":
    main()
