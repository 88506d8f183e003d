"""The arguments and options that several commands share, and that the library does not declare."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

OUTPUT_FOLDER = Path("jstl-output")


ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file that `jstl train` wrote.")]
OptionalModel = Annotated[
    Path | None,
    Option("--model", metavar="MODEL", help="Use this model or encoder, and train none first."),
]
Source = Annotated[
    Path,
    Argument(
        metavar="DATA",
        help="A table, an array file, or a folder of images, .npy shards or IDX files.",
    ),
]
Labels = Annotated[
    list[Path] | None, Option(metavar="FILE", help="A separate file of labels. May be repeated.")
]
Seed = Annotated[int, Option(metavar="N", min=0, help="Seed for the start and the batches.")]
Folder = Annotated[
    Path,
    Option(
        metavar="FOLDER",
        help="Where files go. Existing files are kept, and new ones get other names.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print the figures as one JSON object.")]
Force = Annotated[bool, Option("--force", help="Overwrite the output if it exists.")]
UnitCheck = Annotated[
    bool, Option(help="Refuse columns that seem to be in other units than in training.")
]
Plain = Annotated[bool, Option("--plain", help="Use the tutorial's own, slower schedule.")]
Patience = Annotated[
    int | None,
    Option(metavar="N", min=1, help="Stop after N checks without a gain on held-out rows."),
]
