"""The command line: parse, call one function, print.

Commands import the library only when they run, so that ``--help`` answers at once.
"""

import click

from bigsubspace import __version__
from bigsubspace.cli.compare import compare, demo
from bigsubspace.cli.exits import Commands
from bigsubspace.cli.fit import fit
from bigsubspace.cli.info import info
from bigsubspace.cli.ingest import ingest
from bigsubspace.cli.predict import predict, transform


@click.group(
    cls=Commands,
    commands=[demo, ingest, info, compare, fit, predict, transform],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="bigsubspace")
def main() -> None:
    """PCA and LDA image recognition for collections that do not fit in memory.

    Any STORE, MODEL or OUT may be a local path or a URL such as s3://bucket/faces.zarr.
    """
