"""`gpu-loader fit`: fit vocabularies and scaling, alone or under a launcher, and save them."""

import argparse

from gpu_loader.cli.fit.choosing import choose_columns
from gpu_loader.cli.fit.summary import summary
from gpu_loader.cli.launched import launched_group
from gpu_loader.cli.source_flags import PATH_HELP, add_source_flags, open_catalog
from gpu_loader.cli.terminal import printable, progress_bars
from gpu_loader.features import Features
from gpu_loader.world.mpi import failing_together
from gpu_loader.world.rank_group import RankGroup


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help=PATH_HELP)
    parser.add_argument("-o", "--output", required=True, help="Save the features to this file.")
    parser.add_argument("-q", "--quiet", action="store_true", help="Show no progress bars.")
    about = "A name may be a pattern, such as 'C*'. With neither --dense nor --sparse, every column is used."
    add = parser.add_argument_group("columns", about).add_argument
    add("--label", metavar="NAME", help="This is the column to predict. If it holds text, it gets classes.")
    add(
        "--dense",
        nargs="+",
        metavar="NAME",
        help="Scale these columns (default: floats, decimals and times).",
    )
    add(
        "--sparse",
        nargs="+",
        metavar="NAME",
        help="Give these columns vocabularies (default: integers and strings).",
    )
    add("--keyed", action="store_true", help="Give the sparse columns in TorchRec's layout.")
    add = parser.add_argument_group("dense columns").add_argument
    add(
        "--scale",
        choices=("standard", "minmax"),
        default="standard",
        help="Scale to a mean of 0 and a deviation of 1 (standard, the default), or from 0 to 1.",
    )
    add("--log1p", action="store_true", help="Clip at 0 and take log(1 + x) before scaling.")
    add("--fill", type=float, metavar="NUMBER", help="Replace nulls with this (default: the mean).")
    add = parser.add_argument_group("sparse columns").add_argument
    add(
        "--min-count",
        type=int,
        default=1,
        metavar="N",
        help="Treat a value that occurs less often than this as unknown (default: 1).",
    )
    add("--max-size", type=int, metavar="N", help="Limit each embedding table to this many rows.")
    add_source_flags(parser)


def run(args: argparse.Namespace) -> int:
    with failing_together():
        group = launched_group()
        ranks = RankGroup.of(group, "fit")
        with progress_bars(not args.quiet and ranks.rank == 0) as progress:
            catalog = open_catalog(args.paths, args, group=group, progress=progress)
            columns, unused = choose_columns(catalog, args)
            features = Features.fit(catalog, columns, group=group, progress=progress)
        saved = ranks.together(lambda: features.save(args.output) if ranks.rank == 0 else None)
    if saved:
        print(f"{catalog.num_rows:,} rows\n\n{summary(features)}\n")
        if unused:
            print(printable(f"Not used: {', '.join(unused)}"))
        label = f", label={args.label!r}" if args.label else ""
        print(f"Saved. Use them with: Loader(files, columns=Features.load({saved!r}){label})")
    return 0
