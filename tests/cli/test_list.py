from support.delivering import bug


def test_each_dump_gets_a_line_with_its_time_state_summary_and_path(cli, tmp_path):
    late = cli.add(bug("sum", second=5, rank=3))
    cli.set(SEGVCATCH_UPLOAD_URL=(tmp_path / "shared").as_uri())
    cli("upload")
    early = cli.add(bug("add", second=1))
    first, second = cli("list").out.splitlines()
    assert first.startswith("2026-03-01 00:00:01 UTC  waiting")
    assert first.endswith(str(early))
    assert all(part in second for part in ("delivered", "SIGSEGV", "rank 3", str(late)))
    assert [row["delivered"] for row in cli.json("list")] == [False, True]


def test_an_unreadable_file_is_named_and_text_never_reaches_the_terminal_as_an_escape(cli):
    cli.add(bug("sum", host="\x1b[2J"))
    (cli.folder / "\x1b[31m.json").write_text("[]")
    result = cli("list")
    assert (result.status, len(result.out.splitlines())) == (0, 1)
    assert "[31m.json" in result.err
    assert "\x1b" not in result.out + result.err


def test_no_dumps_is_no_error_but_a_missing_folder_that_was_named_is(cli):
    assert cli("list").out == f"No dumps in {cli.folder}\n"
    assert cli("list", cli.folder).status == 2
    assert not cli.folder.exists()
