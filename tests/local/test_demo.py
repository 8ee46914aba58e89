from tests.local.commands import assert_demo_shows_the_main_job, run


def test_the_demo_shows_the_main_job_and_touches_nothing_of_the_users(tmp_path):
    (tmp_path / ".env").write_text(f"ANTIECHO_DATABASE_URL=postgresql:///real?host={tmp_path}\n")
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    result = run("demo", cwd=tmp_path, TMPDIR=scratch, ANTIECHO_REDIS_URL=f"unix://{tmp_path}/real.sock")
    assert_demo_shows_the_main_job(result)
    assert sorted(path.name for path in tmp_path.iterdir()) == [".env", "scratch"]
    assert not list(scratch.glob("antiecho*"))
