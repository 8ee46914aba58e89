import pytest

from app.settings import Settings
from app.storage.database import Database
from app.storage.migrate import migrate


@pytest.fixture(scope="package")
def idle_database_url(servers):
    """No worker looks at this database unless a test starts one."""
    url = servers.create_database()
    migrate(url)
    return url


@pytest.fixture
def settings(idle_database_url):
    return Settings(database_url=idle_database_url, job_max_attempts=3, _env_file=None)


@pytest.fixture
async def database(settings):
    database = Database(settings)
    await database.execute("DELETE FROM jobs")
    yield database
    await database.close()
