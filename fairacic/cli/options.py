"""Options that several commands share."""

from argparse import ArgumentParser


def add_encoding_option(parser: ArgumentParser) -> None:
    """Add ``--encoding``, whose value is for the readers in `fairacic.tables`."""
    parser.add_argument(
        "--encoding",
        metavar="NAME",
        help="of text files, such as cp1250 (default: detect UTF-8, UTF-16 or cp1252)",
    )


def parse_column_name(text: str) -> str:
    """Normalize a column name from the command line as a file's header is normalized."""
    from fairacic.tables import normalize_name

    return normalize_name(text)
