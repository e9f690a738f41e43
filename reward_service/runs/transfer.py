"""Move a whole run between stores."""

from pydantic import BaseModel, ValidationError

from rcrl_client.schemas import RunName, explain

from ..errors import ServiceError
from ..store.backend import FORMAT, RECORD, TABLES, Backend, Changes, Table, require_format
from .records import RunRecord


class Export(BaseModel):
    format: int
    name: RunName
    tables: dict[Table, dict[str, str]]


async def export_run(backend: Backend, name: str) -> Export:
    rows = await backend.snapshot(name)
    if RECORD not in rows:
        raise ServiceError("run_not_found", f"this store has no run {name!r}")
    tables = {table: {key: value for (of, key), value in rows.items() if of == table} for table in TABLES}
    return Export(format=FORMAT, name=name, tables=tables)


async def import_run(backend: Backend, content: str) -> str:
    """Write the run whole or not at all, and return its name."""
    try:
        export = Export.model_validate_json(content)
        require_format(export.format, "the export")
        RunRecord.model_validate_json(export.tables.get(RECORD[0], {}).get(RECORD[1], "{}"))
    except ValidationError as error:
        raise ServiceError("invalid_request", f"not a whole export of a run: {explain(error)}") from None
    changes = Changes(rows={(table, key): row for table, rows in export.tables.items() for key, row in rows.items()})
    if not await backend.write(export.name, None, changes):
        raise ServiceError("run_exists", f"this store already has a run {export.name!r}; delete it first")
    return export.name
