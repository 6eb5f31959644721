from concurrent.futures import ThreadPoolExecutor

import numpy as np

from frameloom.media import filters
from frameloom.media.planes import rgb_frame


def test_a_thread_keeps_its_chain_and_never_enters_anothers(monkeypatch):
    used, chains, frame = [], filters.Chains(), rgb_frame(np.zeros((4, 4, 3), np.uint8))
    monkeypatch.setattr(filters.Chain, "__call__", lambda chain, frame: used.append(chain))
    chains(frame, "hflip")
    with ThreadPoolExecutor(1) as other:
        other.submit(chains, frame, "hflip").result()
    chains(frame, "hflip")
    assert used[0] is used[2] is not used[1]
