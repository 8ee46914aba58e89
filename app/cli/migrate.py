"""`antiecho migrate`."""


def migrate() -> None:
    """Bring the database at ANTIECHO_DATABASE_URL to the current schema. Safe to run twice at once."""
    from app.settings import load_settings
    from app.storage import migrate as storage

    storage.migrate(load_settings().required("database_url"))
    print("The database is up to date.")
