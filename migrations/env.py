import asyncio

from alembic import context
from sqlalchemy import Connection

from app.settings import load_settings
from app.storage.migrate import engine_for
from app.storage.tables import metadata


def run(connection: Connection) -> None:
    context.configure(connection=connection, target_metadata=metadata)
    with context.begin_transaction():
        context.run_migrations()


async def run_from_settings() -> None:
    async with engine_for(load_settings().required("database_url")).begin() as connection:
        await connection.run_sync(run)


if given := context.config.attributes.get("connection"):
    run(given)
else:
    asyncio.run(run_from_settings())
