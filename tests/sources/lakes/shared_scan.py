"""A job whose ranks scan a table together, each by its own path. Each rank writes a report."""

import json
import sys
from pathlib import Path

from mpi4py import MPI

from gpu_loader import Catalog, Loader

world, (folder, *paths) = MPI.COMM_WORLD, sys.argv[1:]
catalog = Catalog.scan(paths[world.rank], filters=[("double", ">", 2)], group=world)
loader = Loader(catalog, batch_size=4, columns=["double"], shuffle=True, group=world)
loader.verify()
report = {
    "fingerprint": catalog.fingerprint,
    "values": [value for batch in loader for value in batch["double"].tolist()],
    "read the log": "deltalake" in sys.modules or "pyiceberg" in sys.modules,
}
Path(folder, f"{world.rank}.json").write_text(json.dumps(report))
