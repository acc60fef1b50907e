"""A job whose ranks scan tables together, each by its own path. Each rank writes a report."""

import json
import sys
from pathlib import Path

from mpi4py import MPI

from gpu_loader import Catalog, Loader

world, (folder, *paths) = MPI.COMM_WORLD, sys.argv[1:]
reports = []
for path in paths[world.rank :: world.size]:
    catalog = Catalog.scan(path, filters=[("double", ">", 2)], group=world)
    loader = Loader(catalog, batch_size=4, columns=["double"], shuffle=True, group=world)
    loader.verify()
    values = [value for batch in loader for value in batch["double"].tolist()]
    imported = "deltalake" in sys.modules or "pyiceberg" in sys.modules
    reports.append({"fingerprint": catalog.fingerprint, "values": values, "read a log": imported})
Path(folder, f"{world.rank}.json").write_text(json.dumps(reports))
