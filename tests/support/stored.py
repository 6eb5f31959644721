"""Small datasets with a history, and looking at every byte that they store."""

import gzip

import numpy as np
import webdataset

from frameloom.datasets.dataset import open_dataset
from frameloom.datasets.ingest.pipeline import ingest
from frameloom.datasets.ingest.recipe import Recipe
from frameloom.datasets.manifest import SPLITS, versions
from frameloom.storage import lease
from frameloom.storage.files import open_url
from frameloom.storage.retry import retrying
from support.footage import scene


def video(seed):
    return scene(seed, 24, 16)


def put(folder, name, frames, caption=None):
    """An array is stored exactly, so that its pixels can be looked for."""
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / name, frames)
    if caption:
        (folder / name).with_suffix(".txt").write_text(caption)


def shard(source, dataset, **settings):
    return ingest(source, dataset, Recipe(size=16, **settings), map)


def files(url):
    fs, root = open_url(url)
    paths = [path for path in fs.find(root) if f"/{lease.FOLDER}/" not in path]
    return {path.removeprefix(f"{root}/"): fs.cat_file(path) for path in paths}


def restore(stored, url):
    with retrying():  # a new server may refuse its first writes
        fs, root = open_url(url)
        for path, data in stored.items():
            fs.pipe_file(f"{root}/{path}", data)
    return str(url)


def holding(url, traces):
    """The files in which any of `traces` is, also those that the lease has staged."""
    fs, root = open_url(url)
    stored = {path: fs.cat_file(path) for path in fs.find(root)}
    plain = {path: gzip.decompress(data) if data[:3] == b"\x1f\x8b\x08" else data for path, data in stored.items()}
    return sorted(path for path, data in plain.items() if any(trace in data for trace in traces))


def footage(dataset):
    """For each source, its splits with their pixels."""
    found = {}
    for split in SPLITS:
        for about, frames in zip(dataset.descriptions(split), dataset.samples(split), strict=True):
            found.setdefault(about["source"], []).append((split, about.get("caption"), frames.tobytes()))
    return found


def every_version(url):
    return {version: footage(open_dataset(f"{url}@{version}")) for version in versions(str(url))}


def in_tars(dataset):
    urls = [f"{dataset.url}/{shard.tar.path}" for shard in dataset.manifest.shards]
    return {sample["json"]["source"] for sample in webdataset.WebDataset(urls, shardshuffle=False).decode()}
