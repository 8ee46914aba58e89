import json
import tracemalloc

import pytest
import typer
from typer.testing import CliRunner

from app.cli.scan import scan
from tests.echo.conversation import said, step

REPLY = "Your order has shipped and will arrive on Tuesday."
ASKED = {"role": "user", "content": "Where is my order?"}
ECHOING = [{"role": "system", "content": "Be kind."}, ASKED, said(REPLY), ASKED, said(REPLY)]
HEALTHY = [ASKED, said(REPLY), ASKED, said("It is with the courier in Leeds.")]
LOOPING = [ASKED, *(message for _ in range(3) for message in step("track", {"id": 7}, "unknown"))]


def run(*arguments, **options):
    cli = typer.Typer()
    cli.command()(scan)
    return CliRunner().invoke(cli, [str(each) for each in arguments], catch_exceptions=False, **options)


def found(result):
    return [
        (each["conversation"], each["message_index"], each["kind"])
        for each in json.loads(result.stdout)["findings"]
    ]


@pytest.fixture
def saved(tmp_path):
    def save(*lines, name="chats.jsonl"):
        path = tmp_path / name
        path.write_text("".join(f"{line if isinstance(line, str) else json.dumps(line)}\n" for line in lines))
        return path

    return save


def test_json_counts_conversations_across_files(saved):
    result = run(saved(HEALTHY, ECHOING), saved({"messages": LOOPING}, name="more.json"), "--json")
    assert (result.exit_code, json.loads(result.stdout)["conversations"]) == (0, 3)
    assert found(result) == [(1, 4, "exact"), (2, 5, "tool_loop")]
    finding = json.loads(result.stdout)["findings"][0]
    assert (finding["line"], finding["matched_message_index"], finding["tokens_wasted"]) == (2, 2, 14)


def test_the_report_shows_both_texts_side_by_side(saved):
    again = "Your parcel was sent, and arrives Tuesday."
    result = run(saved([ASKED, said(REPLY), ASKED, said(again)]), env={"COLUMNS": "140"})
    assert any(REPLY in line and again in line for line in result.stdout.splitlines())
    assert "1 near" in result.stdout
    assert "tokens wasted" in result.stdout


@pytest.mark.parametrize("arguments", [["-"], []])
def test_standard_input(arguments):
    assert found(run(*arguments, "--json", input=json.dumps(ECHOING).encode("utf-16"))) == [(0, 4, "exact")]


@pytest.mark.parametrize(("chat", "code"), [(ECHOING, 1), (HEALTHY, 0)])
def test_fail_on_echo(saved, chat, code):
    assert run(saved(chat), "--fail-on-echo").exit_code == code


def test_a_bad_line_is_named_and_the_scan_goes_on(saved):
    result = run(saved(HEALTHY, "{oops", ECHOING), "--json")
    assert (result.exit_code, found(result)) == (0, [(1, 4, "exact")])
    assert "chats.jsonl, line 2: This is not valid JSON" in result.stderr


def test_an_unreadable_file_fails_the_scan_but_not_the_other_files(saved, tmp_path):
    (empty := tmp_path / "empty").mkdir()
    result = run(tmp_path / "absent", empty, saved("just prose", name="notes.txt"), saved(ECHOING), "--json")
    assert (result.exit_code, found(result)) == (2, [(0, 4, "exact")])
    assert result.stderr.count("Can't read") == 3


def test_a_transcript_can_not_drive_the_terminal(saved):
    hostile = said("\x1b[2J[bold]Your[/red] order \ud800 has \x07shipped today :smile:")
    output = run(saved([ASKED, hostile, ASKED, hostile]), env={"COLUMNS": "200"}).stdout
    assert "[bold]Your[/red]" in output
    assert not {"\x1b", "\x07"} & set(output)


def test_a_polling_tool_gets_its_allowance(saved):
    assert found(run(saved(LOOPING), "--json", "--polling-tool", "track=5")) == []
    assert "NAME=N" in run(saved(LOOPING), "--polling-tool", "track").stderr


def test_interleaved_sessions_are_judged_apart(saved):
    chats = zip(ECHOING[1:], HEALTHY, strict=True)
    lines = (
        {**message, "session_id": name} for pair in chats for name, message in zip("ab", pair, strict=True)
    )
    assert found(run(saved(*lines), "--json")) == [(0, 3, "exact")]


def test_an_exact_repeat_is_found_far_back(saved):
    between = [said(f"Item {number} is in the basket.") for number in range(100, 160)]
    assert found(run(saved(said(REPLY), *between, said(REPLY)), "--json")) == [(0, 61, "exact")]


def test_without_the_model_it_says_so_and_judges_by_words(saved, tmp_path):
    replies = (
        "The kettle stops by itself when the water boils.",
        "Once the water is boiling, the kettle cuts out.",
    )
    result = run(
        saved([*map(said, replies), *ECHOING]), "--json", env={"ANTIECHO_EMBEDDING_MODEL": str(tmp_path)}
    )
    assert (0, 6, "exact") in found(result)
    assert "by words alone" in result.stderr


def test_memory_does_not_grow_with_a_conversation(saved):
    def peak(steps):
        path = saved(
            *(message for n in range(steps) for message in step("read", {"n": n}, f"{n} " + "x" * 20_000))
        )
        tracemalloc.start()
        run(path, "--json")
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(150) < peak(30) + 1_000_000
