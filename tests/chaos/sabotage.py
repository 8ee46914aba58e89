"""Triggers that each break one guarantee, to show that the checker notices. Named after its finding."""

from contextlib import contextmanager

from tests.support.servers import run_sql

SABOTAGES = {
    "stored_twice": ("BEFORE INSERT ON idempotency_keys", "RETURN NULL;"),
    "turn_lost": (
        "AFTER INSERT ON conversation_turns",
        "DELETE FROM conversation_turns WHERE conversation_id = NEW.conversation_id"
        " AND turn_number = 1 AND NEW.turn_number = 6; RETURN NULL;",
    ),
    "fork": (
        "BEFORE INSERT ON conversation_turns",
        "IF NEW.depth = 4 THEN NEW.parent_id = NULL; END IF; RETURN NEW;",
    ),
    "gap": (
        "BEFORE UPDATE ON conversations",
        "IF NEW.next_number = 4 THEN NEW.next_number = 5; END IF; RETURN NEW;",
    ),
    "erased_text_back": (
        "AFTER DELETE ON conversation_turns",
        "INSERT INTO secrets VALUES (OLD.id, OLD.body); RETURN NULL;",
    ),
    "job_not_done": ("BEFORE INSERT ON jobs", "IF NEW.kind = 'index' THEN RETURN NULL; END IF; RETURN NEW;"),
}


@contextmanager
def sabotaged(database_url, name):
    event, body = SABOTAGES[name]
    function = f"CREATE FUNCTION sabotage() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body} END $$"
    run_sql(database_url, function)
    run_sql(database_url, f"CREATE TRIGGER sabotage {event} FOR EACH ROW EXECUTE FUNCTION sabotage()")
    try:
        yield
    finally:
        run_sql(database_url, "DROP FUNCTION sabotage CASCADE")
