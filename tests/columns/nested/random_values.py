"""Random nested types, their Python values with nulls and empties at every level, and each leaf's share."""

import pyarrow as pa

_VALUES = {
    pa.int16(): lambda rng: rng.randint(-99, 99),
    pa.int64(): lambda rng: rng.randint(-(2**62), 2**62),
    pa.float32(): lambda rng: rng.randint(-999, 999) / 8,
    pa.string(): lambda rng: "é" * rng.randint(0, 2) + str(rng.randint(0, 30)),
    pa.bool_(): lambda rng: rng.random() < 0.5,
}


def random_type(rng, depth, kind=None):
    kind = kind or rng.choice(["plain", "plain", "plain", "struct", "list", "map"] if depth else ["plain"])
    if kind == "struct":
        names = ["item", "key", "list"][: rng.randint(1, 3)]
        return pa.struct([pa.field(name, random_type(rng, depth - 1), rng.random() < 0.8) for name in names])
    if kind == "map":
        return pa.map_(rng.choice([pa.string(), pa.int16()]), random_type(rng, depth - 1))
    if kind == "list":
        return rng.choice([pa.list_, pa.large_list])(random_type(rng, depth - 1))
    return rng.choice(list(_VALUES))


def random_value(rng, kind, nulls, nullable=True):
    if nullable and rng.random() < nulls:
        return None
    if kind in _VALUES:
        return _VALUES[kind](rng)
    if pa.types.is_struct(kind):
        return {field.name: random_value(rng, field.type, nulls, field.nullable) for field in kind}
    count = range(rng.choice([0, 1, 2, 5]))
    if pa.types.is_map(kind):
        return [
            (random_value(rng, kind.key_type, 0), random_value(rng, kind.item_type, nulls)) for _ in count
        ]
    return [random_value(rng, kind.value_type, nulls) for _ in count]


def leaves(name, kind, rows):
    """The name, type and rows of each leaf, in the lists that are around it."""
    for path, own, pick in _pickers(kind):
        yield ".".join([name, *path]), own, list(map(pick, rows))


def _pickers(kind):
    if pa.types.is_struct(kind):
        for field in kind:
            for path, own, pick in _pickers(field.type):
                yield (field.name, *path), own, lambda row, at=field.name, pick=pick: pick(row and row[at])
    elif pa.types.is_map(kind):
        for at, (name, inside) in enumerate([("key", kind.key_type), ("value", kind.item_type)]):
            for path, own, pick in _pickers(inside):
                yield (name, *path), pa.list_(own), _each(lambda entry, at=at, pick=pick: pick(entry[at]))
    elif pa.types.is_nested(kind):
        for path, own, pick in _pickers(kind.value_type):
            yield path, pa.list_(own), _each(pick)
    else:
        yield (), kind, lambda value: value


def _each(pick):
    return lambda row: row and list(map(pick, row))


def depth_of(kind):
    return 1 + depth_of(kind.value_type) if pa.types.is_list(kind) else 0
