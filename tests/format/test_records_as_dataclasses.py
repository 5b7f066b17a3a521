import copy
import dataclasses
import pickle

from segvcatch.format import base
from segvcatch.format.model import Frame, Inline


def test_a_program_can_treat_the_model_as_dataclasses():
    frame = Frame(function="f", inlines=[Inline("g", line=3)])
    assert dataclasses.is_dataclass(frame) and dataclasses.is_dataclass(Frame)
    assert [field.name for field in dataclasses.fields(Inline)][:3] == ["function", "file", "line"]
    assert dataclasses.asdict(frame)["inlines"][0]["line"] == 3
    changed = Frame(function="f", line=7, inlines=frame.inlines)
    assert dataclasses.replace(frame, line=7) == base.replace(frame, line=7) == changed != frame
    assert pickle.loads(pickle.dumps(frame)) == copy.deepcopy(frame) == frame
    assert Frame().inlines is not Frame().inlines
