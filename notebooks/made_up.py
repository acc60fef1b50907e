"""Made-up data for the recipes, with something to learn in it. Every call writes the same rows."""

import csv
import gzip
from pathlib import Path

import numpy as np


def write_criteo(folder, day_rows=(30_011, 21_503, 4_000)):
    """One `day_N.gz` for each day, laid out as Criteo publishes them: tabs, no header, empty for null."""
    random = np.random.default_rng(0)
    Path(folder).mkdir()
    keys = [np.char.mod("%08x", random.integers(2**32, size=size)) for size in (20, 50, 500, 5000) * 7][:26]
    appeal = [random.normal(size=len(each)) for each in keys[:2]]
    for day, rows in enumerate(day_rows):
        counts = random.lognormal(2, 1.5, (13, rows)).astype(int) - 1
        picks = [random.zipf(1.3, rows) % len(each) for each in keys]
        odds = appeal[0][picks[0]] + appeal[1][picks[1]] + 0.7 * np.log(counts[0] + 2) - 3
        label = (odds + random.logistic(size=rows) > 0).astype(int)
        fields = [*counts.astype(str), *(each[pick] for each, pick in zip(keys, picks, strict=True))]
        fields = [np.where(random.random(rows) < 0.05, "", field) for field in fields]
        with gzip.open(Path(folder, f"day_{day}.gz"), "wt", compresslevel=1, newline="") as file:
            _write(file, [label, *fields], "\t")


def write_shop(users=3000, items=120):
    """`events.csv` and `items.csv`. Four times in five, a reader goes on to a series' next volume."""
    random = np.random.default_rng(0)
    genres = np.array(["crime", "fantasy", "history", "poetry", "science", "travel"])
    volumes = items // len(genres)
    genre, volume = np.divmod(np.arange(items), volumes)
    names = np.array([f"{genres[g].title()} {v + 1}" for g, v in zip(genre, volume, strict=True)])
    _write_csv("items.csv", item=names, genre=genres[genre], price=random.uniform(5, 30, items).round(2))

    following = genre * volumes + (volume + 1) % volumes
    walks = random.integers(items, size=(users, 30))
    for at in range(1, walks.shape[1]):
        walks[:, at] = np.where(random.random(users) < 0.8, following[walks[:, at - 1]], walks[:, at])
    seconds = random.integers(1, 86_400, walks.shape).cumsum(axis=1)
    user, at = np.nonzero(np.arange(walks.shape[1]) <= random.geometric(0.15, (users, 1)))
    order = random.permutation(len(user))
    user, at = user[order], at[order]
    time = np.datetime64("2024-01-01T00:00:00") + seconds[user, at]
    _write_csv(
        "events.csv", user=np.char.mod("user-%d", user), time=time.astype(str), item=names[walks[user, at]]
    )


def write_census(path, rows=10_000):
    """A CSV file with some of the columns of the UCI Adult data set, and `?` for a missing number."""
    random = np.random.default_rng(0)
    levels = {
        "education": ["Primary", "Secondary", "Bachelors", "Masters"],
        "marital": ["Single", "Divorced", "Married"],
        "occupation": ["Cleaning", "Farming", "Sales", "Engineering", "Management"],
    }
    picks = {name: random.integers(len(each), size=rows) for name, each in levels.items()}
    age, hours = random.integers(18, 70, rows), random.integers(10, 60, rows)
    gain = np.where(random.random(rows) < 0.1, random.integers(20_000, size=rows), 0)
    odds = sum(picks.values()) + 0.06 * age + 0.06 * hours + 2 * (gain > 0) - 10.5
    _write_csv(
        path,
        age=age,
        **{name: np.array(levels[name])[pick] for name, pick in picks.items()},
        capital_gain=gain,
        hr_per_week=np.where(random.random(rows) < 0.03, "?", hours.astype(str)),
        income=np.where(odds + random.logistic(size=rows) > 0, ">50K", "<=50K"),
    )


def _write_csv(path, **columns):
    with open(path, "w", newline="") as file:
        print(*columns, sep=",", file=file)
        _write(file, columns.values(), ",")


def _write(file, columns, separator):
    rows = zip(*(column.tolist() for column in columns), strict=True)
    csv.writer(file, delimiter=separator, lineterminator="\n").writerows(rows)
