"""A job in which rank 0 and the other ranks see the data at different paths. Each rank writes a report."""

import json
import sys
from pathlib import Path

from mpi4py import MPI

from gpu_loader import Catalog, Loader, LoaderError
from gpu_loader.catalog import scanning

folder, world = Path(sys.argv[1]), MPI.COMM_WORLD
mount = folder / ("first" if world.rank == 0 else "second/mount")
footers, read_footer = [], scanning.read_footer
scanning.read_footer = lambda store, path, *rest: footers.append(path) or read_footer(store, path, *rest)


def failure(files, **options):
    try:
        Catalog.scan(files, group=world, **options)
    except LoaderError as error:
        return f"{type(error).__name__}: {error}"


catalog = Catalog.scan(f"{mount}/data/*/*.parquet", filters=[("x", "!=", 1)], group=world)
loader = Loader(catalog, batch_size=4, columns=["id", "day"], shuffle=True, group=world)
loader.verify()
report = {
    "footers": list(footers),
    "fingerprint": catalog.fingerprint,
    "leaves": [
        [leaf.name, str(leaf.value_type), leaf.values, leaf.nulls] for leaf in catalog.leaves.values()
    ],
    "batches": [batch["id"].tolist() for batch in loader],
    "one file": Catalog.scan(mount / "data/day=0/0.parquet", group=world)
    .filter([("x", "=", 1)], group=world)
    .num_rows,
    "draws": [
        part.fingerprint
        for part in catalog.sample(0.9, where=[("x", "=", 0)], group=world).split(
            [0.5, 0.5], by="id", group=world
        )
    ],
    "bad file": failure(mount / "bad"),
    "no files": failure(mount / "nothing"),
    "other filters": failure(mount / "data", filters=[("x", "=", world.rank)]),
    "bad argument": failure(mount / "data", retries=-1 if world.rank == 2 else 1),
}
(folder / f"{world.rank}.json").write_text(json.dumps(report))
