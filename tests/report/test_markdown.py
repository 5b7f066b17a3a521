import pytest
from markdown_it import MarkdownIt

from segvcatch.format import model
from segvcatch.report.markdown import bug_report
from support import made_up
from support.crashing import segvcatch
from support.diagnosing import diagnosed
from support.made_up import native, python


def as_html(text):
    return MarkdownIt("commonmark").enable("table").render(text)


def test_bug_report_has_the_versions_the_finding_the_stack_and_the_project(tmp_path):
    dump = made_up.null_read()
    dump.modules[0].package.url = "https://example.org/torch/issues"
    text = segvcatch("symbolize", "--markdown", made_up.save(dump, tmp_path)).stdout
    assert "**Send to:** torch (https://example.org/torch/issues)" in text
    assert "**null-dereference** (certain)" in text
    assert text.count("Null pointer read in at::native::vectorized_inner_sum") == 1
    assert 'File "model.py", line 41, in step\n    return weight.sum()' in text
    assert "<td>Python</td>\n<td>3.11.7</td>" in as_html(text)
    assert f"<td>torch 2.13.0</td>\n<td>{made_up.TORCH.code_id}</td>" in as_html(text)


@pytest.mark.parametrize("home", ["/home/mallory", "/nfs/cluster/users/mallory", "/mallory"])
def test_bug_report_holds_no_home_path_and_no_secret(home, monkeypatch):
    monkeypatch.setenv("HOME", "/mallory")
    site = f"{home}/env/lib/python3.11/site-packages"
    dump = made_up.dump(
        native("read", made_up.module(f"{site}/kit/libkit.so"), file=f"{home}/src/read.c", line=3),
        python("load", f"{site}/kit/io.py"),
        python("main", f"{home}/run.py", source_line='connect(password="swordfish")'),
        type="SIGBUS / BUS_ADRERR",
        address=0x7F0000001000,
        crash={"file": model.FaultFile(f"{home}/data/shard.bin", 4096, 0), "assertion": f"{home}/x: token=swordfish"},
        process=model.Process(command_line=["python", "--api-key", "swordfish"], working_directory=f"{home}/work"),
        context={"sample": f"{home}/a.jpg"},
        soft_errors=[model.SoftError("modules", f"cannot read {home}/lib.so")],
    )
    text = bug_report(diagnosed(dump))
    assert "mallory" not in text
    assert "swordfish" not in text
    assert "node-17" not in text
    assert 'File "site-packages/kit/io.py"' in text
    assert "~/data/shard.bin" in as_html(text)


def test_text_of_a_dump_stays_text():
    markup = "``` <img src=x> [a](b) ![c](d) | **e** `f\n# g @octocat"
    dump = made_up.dump(
        native(markup, made_up.module(f"/lib/{markup}", made_up.package(markup))),
        python(markup, markup, source_line="```"),
        others=[made_up.thread(python(markup), thread_id=2, name=markup)],
        crash={"assertion": f"```\n{markup}"},
        findings=[model.Finding(markup, "likely", markup, [markup], markup)],
    )
    page = as_html(bug_report(dump))
    assert "&lt;img src=x&gt;" in page
    for element in ("<img", "<a ", "<h1>", "<strong>e"):
        assert element not in page
    assert page.count("<pre>") == 3


def test_bug_report_of_a_huge_crash_fits_in_an_issue():
    frames = [python(f"function_{n}", line=n, source_line="x" * 300) for n in range(512)]
    others = [made_up.thread(*frames[n : n + 20], thread_id=n) for n in range(300)]
    text = bug_report(diagnosed(made_up.dump(native("kernel"), *frames, others=others)))
    assert len(text) < 65_536
    assert "kernel" in text


def test_no_text_gives_away_a_host():
    peers = "closed by peer [10.0.0.7]:2901, remote peer node-3.corp<47861>, to 10.0.0.8:80, array<3>, CUDA 12.1.0.1"
    dump = made_up.null_read(
        crash={"assertion": f"/scratch/node-17_a: {peers}"},
        findings=[model.Finding("hardware-memory-error", "certain", "The memory of node-17.corp has an error.")],
    )
    dump.system_info.hostname = "node-17.corp"
    report = bug_report(dump)
    assert [word for word in ("node-", "corp", "10.0.0.") if word in report] == []
    assert "peer [<host>]:2901, remote peer <host><47861>, to <host>:80, array<3>, CUDA 12.1.0.1" in report
