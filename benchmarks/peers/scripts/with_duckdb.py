"""Load the log into DuckDB, join it to its vocabularies, and shuffle windows of the encoded rows by hand."""

import duckdb
import numpy as np
import torch

INTS, CATS = [f"I{n}" for n in range(1, 14)], [f"C{n}" for n in range(1, 27)]


def first_epoch(log, database):
    db = duckdb.connect(
        database, config={"preserve_insertion_order": False, "autoinstall_known_extensions": False}
    )
    types = dict.fromkeys(["label", *INTS], "INTEGER") | dict.fromkeys(CATS, "VARCHAR")
    db.execute("CREATE TABLE clicks AS FROM read_csv(?, sep='\t', header=false, columns=?)", [log, types])
    logs = [f"ln(1 + greatest(coalesce({name}, 0), 0))" for name in INTS]
    moments = db.sql(
        f"SELECT {', '.join(f'[avg({x}), stddev_pop({x})]' for x in logs)} FROM clicks"
    ).fetchall()[0]
    outputs = [
        f"(({x} - {mean}) / {deviation})::FLOAT" for x, (mean, deviation) in zip(logs, moments, strict=True)
    ]
    for name in CATS:
        ids = f"{name}, (2 + row_number() OVER (ORDER BY count(*) DESC, {name}))::INT AS id"
        kept = f"clicks WHERE {name} NOT NULL GROUP BY 1 HAVING count(*) >= 3"
        db.execute(f"CREATE TABLE {name}_ids AS SELECT {ids} FROM {kept}")
        outputs.append(f"if(clicks.{name} IS NULL, 1, coalesce({name}_ids.id, 2))")
    joins = " ".join(f"LEFT JOIN {name}_ids USING ({name})" for name in CATS)
    for window in db.sql(f"SELECT label, {', '.join(outputs)} FROM clicks {joins}").to_arrow_reader(10**6):
        order = np.random.default_rng().permutation(len(window))
        label, *columns = (column.to_numpy().take(order) for column in window.columns)
        tensors = [torch.from_numpy(x) for x in (np.stack(columns[:13]).T, np.stack(columns[13:]).T, label)]
        for batch in zip(*(tensor.split(8192) for tensor in tensors), strict=True):
            yield dict(zip(("dense", "sparse", "label"), batch, strict=True))
