"""`antiecho keys`."""

import sys
from typing import Annotated

import typer

from app.cli.database import with_database
from app.cli.options import DataDir
from app.cli.tables import print_table

keys_app = typer.Typer(no_args_is_help=True, help="Create, list and revoke API keys.")

_CLOSED_NOTE = "From now on every request needs a key. Sessions from before belong to the tenant `default`."


@keys_app.command()
def create(
    tenant: Annotated[str, typer.Option(help="Whose sessions the key reaches. Any name makes a tenant.")],
    admin: Annotated[bool, typer.Option("--admin", help="Also allow /api/admin/, for all tenants.")] = False,
    data_dir: DataDir = None,
) -> None:
    """Create a key and print it, once. The first key ends open mode for good."""
    from app.storage.database import Database
    from app.storage.repositories import api_keys

    async def count_and_create(database: Database) -> tuple[int, str]:
        before = await api_keys.count_keys(database)
        return before.created, await api_keys.create_key(database, tenant, admin)

    api_keys.check_tenant(tenant)
    earlier, key = with_database(data_dir, count_and_create)
    print(key, flush=True)
    print("Keep this key: it can't be shown again.", *([] if earlier else [_CLOSED_NOTE]), file=sys.stderr)


@keys_app.command("list")
def list_all(data_dir: DataDir = None) -> None:
    """List the keys by id and prefix."""
    from app.storage.repositories.api_keys import list_keys

    keys = with_database(data_dir, list_keys)
    if not keys:
        print("No key has been created, so the service is open on loopback as the tenant `default`.")
        return
    print_table(
        ("ID", "PREFIX", "TENANT", "ROLE", "CREATED", "REVOKED"),
        (
            (
                key.id,
                key.prefix,
                key.tenant,
                "admin" if key.is_admin else "user",
                key.created_at,
                key.revoked_at,
            )
            for key in keys
        ),
    )


@keys_app.command()
def revoke(
    key: Annotated[str, typer.Argument(help="Its id or prefix from `keys list`, or the key itself.")],
    data_dir: DataDir = None,
) -> None:
    """Revoke a key. Its tenant's sessions stay."""
    from app.storage.repositories.api_keys import revoke_key

    revoked = with_database(data_dir, lambda database: revoke_key(database, key))
    print(f"Revoked key {revoked.id} ({revoked.prefix}) of {revoked.tenant}. It stops working within 5 s.")
