"""The records share one constructor, which must act as a dataclass's own would."""

import dataclasses
import pickle

import pytest

from segvcatch.format.model import Dump, Frame, Thread


def test_arguments_go_by_position_or_name_and_the_rest_are_defaults():
    frame = Frame("python", "step", line=7)
    assert (frame.language, frame.function, frame.file, frame.line, frame.locals) == ("python", "step", None, 7, [])


def test_no_two_records_share_a_default():
    first, second = Dump(), Dump()
    first.threads.append(Thread())
    first.job.rank, first.unknown["later"] = 3, 1
    assert (second.threads, second.job.rank, second.unknown) == ([], None, {})


@pytest.mark.parametrize(
    ("values", "named"), [((), {"lines": 1}), (("python",), {"language": "python"}), (range(99), {})]
)
def test_an_unknown_repeated_or_extra_argument_is_refused(values, named):
    with pytest.raises(TypeError, match=r"Frame\(\) takes"):
        Frame(*values, **named)


def test_the_standard_library_can_copy_and_convert_them():
    thread = Thread(7, frames=[Frame(line=1)])
    assert pickle.loads(pickle.dumps(thread)) == thread
    assert dataclasses.replace(thread, thread_id=8) == Thread(8, frames=[Frame(line=1)])
    assert dataclasses.asdict(thread)["frames"][0]["line"] == 1
