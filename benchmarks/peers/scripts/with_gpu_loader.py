"""Fit features on the log, and load it with them."""

from gpu_loader import Catalog, Features, Loader, Stack, Vocab

INTS, CATS = [f"I{n}" for n in range(1, 14)], [f"C{n}" for n in range(1, 27)]


def first_epoch(log):
    clicks = Catalog.scan(log, csv={"names": ["label", *INTS, *CATS]}, cache_dir=".")
    dense = Stack(INTS, fill=0, clip=(0, None), log1p=True, scale="standard")
    sparse = Stack(CATS, vocab=Vocab(min_count=3))
    features = Features.fit(clicks, {"dense": dense, "sparse": sparse, "label": "label"})
    yield from Loader(clicks, columns=features, batch_size=8192, shuffle=True, shuffle_buffer=1_000_000)
