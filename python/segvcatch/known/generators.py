"""The tools that write code while a program runs. Their files are not the user's, and have no authors to write to."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple


class Generator(NamedTuple):
    name: str
    project: str  # which takes the bug reports
    files: str  # a pattern for the paths of what it writes, Python or native


_GENERATORS = (
    # The cache's folder is a setting, so only the layout within it is fixed: a hash, under two of its letters.
    Generator("torch.compile", "PyTorch", r"/(\w\w)/c\1[a-z2-7]{49}\.|/torchinductor_[^/]*/"),
    Generator("torch.fx", "PyTorch", r"^<eval_with_key>"),
    Generator("Triton", "Triton", r"/\.triton/cache/|/__triton_launcher\."),
    Generator("AutoGraph", "TensorFlow", r"/__autograph_generated_file\w*\.py$"),
    Generator("PyTensor", "PyTensor", r"/\.pytensor/compiledir_"),
    Generator("Theano", "Theano", r"/\.theano/compiledir_"),
    Generator("FFCx", "FEniCS", r"/libffcx_(forms|elements|expressions)_[0-9a-f]{40}"),
    Generator("lambdify", "SymPy", r"^<lambdifygenerated-"),
    Generator("attrs", "attrs", r"^<attrs generated "),
)


@lru_cache(maxsize=4096)
def generator_of(path: str) -> Generator | None:
    return next((generator for generator in _GENERATORS if re.search(generator.files, path)), None)
