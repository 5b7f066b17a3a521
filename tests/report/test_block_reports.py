"""A hunted block's three stacks, in each report and in what is sent."""

import json

import pytest

from segvcatch.delivery.sentry.event import encode_event
from segvcatch.format import model
from segvcatch.privacy.sending import for_sending
from segvcatch.report.html import dump_page
from segvcatch.report.markdown import bug_report
from segvcatch.report.text import full_report, log_report
from support import made_up
from support.diagnosing import diagnosed
from support.made_up import hunted, native, python

MAKER, FREER = made_up.module("/srv/job/libmaker.so"), made_up.module("/srv/job/libfreer.so")


def stack(name, module, depth=0, **fields):
    outer = [
        python(f"{name}_{number}", "/home/ada/work/deep.py", number + 1, source_line="go()") for number in range(depth)
    ]
    return [
        native("xmalloc", module),
        native(name, module),
        python(f"call_{name}", "/home/ada/work/a.py", **fields),
        *outer,
    ]


def use_after_free(depth=0):
    allocated = stack("make_row", MAKER, depth, source_line="make(password='hunter22')")
    frames = stack("read_row", made_up.TORCH, depth)[1:]
    return diagnosed(
        hunted("use-after-free", *frames, allocated=allocated, freed=stack("evict", FREER, depth), freed_on=7)
    )


@pytest.mark.parametrize("depth", [0, 200])
def test_log_has_the_three_stacks_in_order_and_ends_with_a_line_for_each(depth):
    lines = log_report(use_after_free(depth), "a.json").splitlines()
    titles = [line.removesuffix(" (most recent call last):") for line in lines if line.endswith("last):")]
    assert titles == [
        "The block was allocated on the main thread",
        "The block was freed on thread 7",
        'Thread 4121 "MainThread", which made the bad access',
    ]
    assert [line.split()[0] for line in lines if "  lib" in line] == ["make_row", "evict", "read_row"]
    assert [line.split()[0] for line in lines[-4:]] == ["Read", "The", "It", "Full"]
    assert len(lines) <= 47


def test_stack_that_was_cut_says_so():
    dump = use_after_free()
    dump.crash_info.block.freed.truncated = True
    assert [line for line in log_report(dump, "a.json").splitlines() if "not kept" in line] == [
        "The block was freed on thread 7, outer frames not kept (most recent call last):"
    ]


def test_only_the_unfolded_report_shows_the_allocators_wrapper():
    dump = use_after_free()
    assert "xmalloc" in full_report(dump, "a.json", unfold=True)
    folded = full_report(dump, "a.json")
    assert "xmalloc" not in folded
    assert all(part in folded for part in ("/srv/job/libmaker.so\n", "/srv/job/libfreer.so\n", "900 blocks guarded"))


def test_bug_report_has_the_stacks_without_secrets_or_home_folders():
    report = bug_report(use_after_free())
    assert all(
        part in report for part in ("call_make_row", "call_evict", "password='***'", "the authors of libfreer.so")
    )
    assert "hunter22" not in report
    assert "ada" not in report


def test_reports_of_damage_send_nobody_to_the_code_that_found_it():
    dump = diagnosed(hunted("damage", *stack("bystander", FREER), allocated=stack("make_row", MAKER)))
    assert "Send to" not in bug_report(dump)
    for report in (bug_report(dump), log_report(dump, "a.json"), dump_page(dump)):
        assert "only found the damage" in report


def test_page_escapes_the_blocks_stacks():
    page = dump_page(diagnosed(hunted("overflow", native("peek"), allocated=stack("<img>", MAKER))))
    assert "&lt;img&gt;" in page
    assert "<img>" not in page


def test_sentry_gets_the_stacks_as_causes_of_the_crash():
    data = encode_event(for_sending(use_after_free(), keep_memory=False))
    event = json.loads(data)
    chain = [(one["type"], one["stacktrace"]["frames"][-1]["function"]) for one in event["exception"]["values"]]
    assert chain == [("Block allocated", "make_row"), ("Block freed", "evict"), ("SIGSEGV", "read_row")]
    assert {MAKER.code_id, FREER.code_id} <= {image["code_id"] for image in event["debug_meta"]["images"]}
    assert (event["contexts"]["block"]["size"], event["tags"]["finding"]) == (64, "use-after-free")
    assert b"hunter22" not in data


@pytest.mark.parametrize("error", ["overflow", "damage", "use-after-free", "double-free", "new"])
@pytest.mark.parametrize("size", [0, -5, 1 << 70])
def test_block_with_nothing_sensible_in_it_is_still_reported(error, size):
    empty = model.BlockStack()
    dump = made_up.dump(crash={"block": model.Block(0, size, error=error, allocated=empty, freed=empty)})
    diagnosed(dump)
    for report in (log_report(dump, "a"), full_report(dump, "a"), bug_report(dump), dump_page(dump)):
        assert "The block was allocated on thread 0" in report
    assert json.loads(encode_event(dump))["contexts"]["block"]["error"] == error
