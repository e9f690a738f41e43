"""Move a whole run between stores."""

from pydantic import BaseModel, ValidationError

from rcrl_client.schemas import RunName, explain

from ..errors import ServiceError
from ..store.backend import FORMAT, RECORD, TABLES, Backend, Changes, Table, require_format
from .records import RunRecord

_ATTEMPTS = 20


class Export(BaseModel):
    format: int
    name: RunName
    tables: dict[Table, dict[str, str]]


async def export_run(backend: Backend, name: str) -> Export:
    for _ in range(_ATTEMPTS):
        before = await backend.get(name, [RECORD])
        if not before:
            raise ServiceError("run_not_found", f"this store has no run {name!r}")
        tables = {}
        for table in TABLES:
            rows = await backend.get(name, [(table, key) for key in await backend.keys(name, table)])
            tables[table] = {key: value for (_, key), value in rows.items()}
        if await backend.get(name, [RECORD]) == before:
            return Export(format=FORMAT, name=name, tables=tables)
    raise ServiceError("store_unavailable", f"run {name!r} changed during every attempt to copy it; pause its trainer")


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
