from tests.web.conftest import keyless_database_url, make_site, own_database_url, site  # noqa: F401
