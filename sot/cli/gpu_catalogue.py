"""`sot gpu-catalogue`: rebuild the table of GPU statuses from headers, or export it for Paddle."""

from pathlib import Path

import click

from sot.cli._delivery import refuse_overwriting
from sot.gpu import paddle_export
from sot.gpu.catalogue import as_table, merged
from sot.gpu.headers import HeaderError
from sot.gpu.installed import default_roots, read_headers
from sot.gpu.libraries import StatusEntry
from sot.reporting.files import replacing, replacing_text

_OUTPUT = click.Path(dir_okay=False, writable=True, path_type=Path)


@click.command("gpu-catalogue")
@click.argument("headers", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("-o", "--output", type=_OUTPUT, help="Write the table here instead of printing it.")
@click.option("--paddle", type=_OUTPUT, help="Write Paddle's externalErrorMsg.pb here.")
@click.option(
    "--descriptions/--no-descriptions",
    default=True,
    help="Whether Paddle's file quotes the headers' comments, which are NVIDIA's copyright.",
)
def command(
    headers: tuple[Path, ...], output: Path | None, paddle: Path | None, descriptions: bool
) -> None:
    """Rebuild the catalogue of GPU statuses from NVIDIA's headers.

    HEADERS are headers, include folders, toolkits or site-packages folders; by default, those
    installed here. What they do not declare is kept from the catalogue that comes with sot.
    """
    try:
        declared = _read(headers, [file for file in (output, paddle) if file])
        entries = merged(declared)
        if paddle is not None:
            table = paddle_export.hints(entries, declared if descriptions else ())
            with replacing(paddle) as draft:
                draft.write_bytes(paddle_export.encode(table))
        if output is not None:
            with replacing_text(output) as file:
                file.write(as_table(entries))
    except (OSError, HeaderError) as error:
        raise click.ClickException(str(error)) from error
    except ImportError as error:
        raise click.ClickException(
            "--paddle needs protobuf: pip install 'sot-trace[protobuf]'"
        ) from error
    if output is None and paddle is None:
        click.echo(as_table(entries), nl=False)


def _read(roots: tuple[Path, ...], outputs: list[Path]) -> list[StatusEntry]:
    found = {} if roots else read_headers(default_roots())
    for root in roots:
        if not (under_root := read_headers([root])):
            raise HeaderError(f"{root}: found no status header, such as cuda.h or nccl.h")
        found |= under_root
    refuse_overwriting(outputs, found)
    for header, entries in found.items():
        release = f"{entries[0].library} {entries[0].version}".strip()
        click.echo(f"{release}: {len(entries)} names from {header}", err=True)
    if not found:
        click.echo("no NVIDIA headers are installed: using sot's own catalogue", err=True)
    return [entry for entries in found.values() for entry in entries]
