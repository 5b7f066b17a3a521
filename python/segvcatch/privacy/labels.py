"""Finds the values that follow secrets' names, in text and in code. csrc/dump/secret_labels.cpp does the same.

In text, any word after `password=` is a secret. In code only a literal is, and literals and comments are text.
"""

from __future__ import annotations

import re
from functools import lru_cache

from segvcatch.privacy import secret_names as names

Range = tuple[int, int]
Literal = tuple[int, int, int]  # where its contents start and end, and where it ends

_NAME = re.compile(r"[\w.-]+", re.ASCII)
# The other patterns are compiled when they are first needed, which for most dumps is never.
_OPENING = r"""[bBfFrRuUL8$]{0,3}(\\{0,15})(["'])"""
_SEPARATOR = r"""(?a)(\\{0,15}["'])?(?:\]|\[\w*\])?([ \t]*)([=:][=:>]*|!=|,)?[ \t]*"""
_WORD = r"""(?a)(?:\\ |[^ \t\r\n&"'`]|&(?![\w.-]{1,40}=)|["'`](?=[A-Za-z0-9]))*"""
# How a shell spells a quote within quotes, '"'"' or '\'', with any backslashes that a repr has added.
_SHELL_QUOTE = r"""'(?:(?:\\{0,15}"\\{0,15}'){2}|\\{1,15}'\\{0,15}')"""
_PROGRAM_FLAGS = [row.split() for row in names.PROGRAM_FLAGS]
_PROGRAMS = {program for program, _ in _PROGRAM_FLAGS}
_HINTS = (*names.NAME_PARTS, *names.NAME_ENDINGS, *names.LAST_WORDS)


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """Whether a flag, variable or key of this name probably holds a secret: `--hf-token` does, `max_tokens` not."""
    tail = name[-names.NAME_CHARACTERS :]
    letters = "".join(filter(str.isalpha, tail.encode("ascii", "ignore").decode())).lower()
    if name == names.WEBDATASET_KEY or not any(map(letters.__contains__, _HINTS)):
        return False
    if any(part in letters for part in names.NAME_PARTS):
        return True
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", tail)]
    if any(kind in names.SECRET_KEY_KINDS and word == "key" for kind, word in zip(words, words[1:])):
        return True
    kind = words[-2] if len(words) > 1 else ""
    if words[-1] == "token":
        return kind not in names.DATA_TOKEN_KINDS
    if words[-1] != "key":
        return letters.endswith(names.NAME_ENDINGS) or words[-1] in names.LAST_WORDS
    if name.startswith("-") or name.endswith("KEY"):
        return len(words) != 2 or kind not in names.DATA_KEY_KINDS
    return kind not in (*names.DATA_KEY_KINDS, *names.AMBIGUOUS_KEY_KINDS)


def labelled_values(text: str, is_source: bool) -> list[Range]:
    """The ranges of the secrets. A line that a traceback quotes is code."""
    found: list[Range] = []
    if not any(map(_matters, _NAME.findall(text))):
        return found
    if is_source:
        _Scan(text, 0, found, is_code=True).run()
        return found
    done = start = 0
    indent = None
    for line in text.split("\n"):
        if indent and line.startswith(indent):
            _Scan(text[done:start], done, found).run()
            _Scan(line[len(indent) :], start + len(indent), found, is_code=True).run()
            done = start + len(line)
        before, _, place = line.partition('File "')
        indent = f"{before}  " if '", line ' in place else None
        start += len(line) + 1
    _Scan(text[done:], done, found).run()
    return found


def _matters(name: str) -> bool:
    return is_secret_name(name) or name in _PROGRAMS or name.endswith(names.LOGIN_FUNCTIONS)


def _match(pattern: str, text: str, at: int) -> re.Match[str] | None:
    return re.compile(pattern).match(text, at)


def _end(pattern: str, text: str, at: int) -> int:
    return match.end() if (match := _match(pattern, text, at)) else at


def _literal(text: str, at: int) -> Literal | None:
    """The string that starts at `at`. Its quotes may be escaped, as in the repr of a repr. It may have no end."""
    if not (opening := _match(_OPENING, text, at)):
        return None
    slashes, quote = len(opening[1]), opening[2]
    if not slashes and text.startswith(3 * quote, opening.start(2)):
        quote *= 3
    start = at = opening.start(2) + len(quote)
    while (at := text.find(quote, at)) >= 0:
        run = 0
        while at - run > start and text[at - run - 1] == "\\":
            run += 1
        within = _end(_SHELL_QUOTE, text, at) - at
        if not within and run % (2 * slashes + 2) == slashes:
            return start, at - slashes, at + len(quote)
        at += within or 1
    return start, len(text), len(text)


def _is_plain(value: str) -> bool:
    is_words = all(re.fullmatch(f"[a-z]{{0,{names.LONGEST_PLAIN_WORD}}}", word) for word in value.split("_"))
    return is_words and not is_secret_name(value)


def _is_opaque(value: str) -> bool:
    is_long = len(value) >= names.SHORTEST_OPAQUE_LITERAL
    return is_long and any(digit in value for digit in "0123456789") and " " not in value and "{" not in value


def _last_part(name: str) -> str:
    return name.rpartition(".")[2]


class _Label:
    """A secret's name, and what parts it from its value."""

    def __init__(self, text: str, start: int, end: int, is_flag: bool, is_weak: bool, stands_in: bool) -> None:
        self.start, self.name, self.before = (
            start,
            text[start:end],
            text[max(start - names.NEARBY_CHARACTERS, 0) : start],
        )
        self.is_flag, self.is_weak, self.stands_in = is_flag, is_weak, stands_in
        separator = _match(_SEPARATOR, text, end)
        assert separator
        self.is_quoted, self.has_gap, self.sign = bool(separator[1]), bool(separator[2]), separator[3] or ""
        self.value = separator.end()


class _Scan:
    """One pass over a text, a line of code, or the contents of a literal."""

    def __init__(self, text: str, offset: int, found: list[Range], is_code: bool = False, is_literal: bool = False):
        self._text, self._offset, self._found = text, offset, found
        self._is_code, self._is_literal = is_code, is_literal
        self._block_colon = text.find(":") if text.lstrip(" \t").startswith(names.BLOCK_KEYWORDS) else -1
        self._first_bracket = min(text.find(bracket) % (len(text) + 1) for bracket in "({")
        self._lacks_value = False  # it ends with a secret's name, as in "?token=" + "x"
        self._program = ""
        # Names before these places need no second look, which keeps the time linear.
        self._hidden_end = self._expression_end = self._weak_end = self._bare_item_end = 0
        self._stand_in_end = 0

    def run(self) -> None:
        text, at = self._text, 0
        while at < len(text):
            if self._is_code and self._starts_comment(at):
                _Scan(text[at:], self._offset + at, self._found).run()
                return
            if self._is_code and (literal := _literal(text, at)):
                start, end, at = literal
                contents = _Scan(text[start:end], self._offset + start, self._found, is_literal=True)
                contents.run()
                if contents._lacks_value and (added := _literal(text, _end(" *[+%] *", text, at))):
                    self._hide_value(*added[:2])
                if _NAME.fullmatch(text, start, end):
                    self._after_name(start, end)
            elif name := (_NAME.match if self._is_code else _NAME.search)(text, at):
                self._after_name(*name.span())
                # A value may end with the next secret's name: credentials=Login(password='x').
                at = max(name.end(), 0 if self._is_code else self._hidden_end - names.NEARBY_CHARACTERS)
            else:
                at = at + 1 if self._is_code else len(text)

    def _starts_comment(self, at: int) -> bool:
        """Two slashes divide in Python, but not after the end of a statement."""
        return bool(_match(r"#|/\*|(?<=[;,{})])[ \t]*//", self._text, at))

    def _hide(self, start: int, end: int) -> None:
        if start < end:
            self._found.append((self._offset + start, self._offset + end))

    def _hide_value(self, start: int, end: int) -> None:
        self._hide(start, end)
        self._hidden_end = end

    def _after_name(self, start: int, end: int) -> None:
        text, name = self._text, self._text[start:end]
        is_programs_flag = False
        for flag in (flag for program, flag in _PROGRAM_FLAGS if program == self._program):
            is_programs_flag |= name == flag
            if len(flag) == 2 < len(name) and name.startswith(flag):
                self._program = ""
                self._hide_value(start + 2, self._word_end(start + 2))
                return
        self._program = "" if is_programs_flag else name if name in _PROGRAMS else self._program
        last = _last_part(name)
        is_weak = last.lower() in names.WEAK_NAMES
        if text.startswith(("(", "{"), end):
            if last in names.LOGIN_FUNCTIONS or (is_secret_name(last) and not is_weak):
                self._hide_in_expression(start, is_call=True)
            return
        stands_in = name in names.STAND_IN_NAMES and start < max(self._stand_in_end, self._expression_end)
        if is_programs_flag or stands_in or is_secret_name(name):
            self._after_label(_Label(text, start, end, is_programs_flag or name.startswith("-"), is_weak, stands_in))

    def _after_label(self, label: _Label) -> None:
        opens_block = self._is_code and label.start + len(label.name) == self._block_colon
        if label.sign == ",":
            self._after_comma(label)
        elif label.sign:
            if label.is_flag or not (label.sign.startswith("::") or opens_block):
                self._after_sign(label)
        elif label.has_gap and label.is_flag and not (label.is_quoted or self._is_code):
            if not self._text.startswith("--", label.value):
                self._after_sign(label)
        elif label.has_gap and (label.is_flag or not (label.is_quoted or label.is_weak or label.stands_in)):
            self._hide_loose_literal(label, label.value, is_sure=False)

    def _after_comma(self, label: _Label) -> None:
        is_c_call = label.before.endswith(names.C_STRING_CALLS) or label.name.startswith(names.C_OPTION_PREFIX)
        is_c_pair = self._is_code and is_c_call
        if (label.is_quoted or is_c_pair) and (label.is_flag or not label.is_weak) and not label.stands_in:
            self._stand_in_end = label.start + len(label.name) + names.NEARBY_CHARACTERS
            opens_call = bool(re.search(r"""(?a)\w\(b?\\*["']\Z""", label.before))
            self._hide_loose_literal(label, _end(r"[ \t\r\n]*", self._text, label.value), is_c_pair or opens_call)
        elif label.is_flag and not self._is_code and label.before.endswith(("[", ", ")):  # a list without quotes
            if label.value < self._bare_item_end or self._text.startswith("--", label.value):
                return
            self._bare_item_end = self._word_end(label.value)
            if self._text.endswith((",", "]"), label.value, self._bare_item_end):
                self._hide_value(label.value, self._bare_item_end - 1)

    def _after_sign(self, label: _Label) -> None:
        text, at = self._text, label.value
        spares_word = label.is_weak and not label.before.endswith(("?", "&"))
        compares = label.sign == "!=" or (label.sign == "==" and (self._is_code or text[at - 1] != "="))
        if (literal := _literal(text, at)) and not (spares_word and _is_plain(text[literal[0] : literal[1]])):
            self._hide_value(*literal[:2])
        if compares or label.stands_in:
            return
        if self._is_code and label.is_weak:
            self._hide_in_expression(at, is_weak=True)
        elif self._is_code:
            self._hide(at, _end(f"[0-9]{{{names.SHORTEST_LOOSE_VALUE},}}", text, at))
            is_statement = label.has_gap and label.sign == "=" and label.start < self._first_bracket
            self._hide_in_expression(at, is_statement=is_statement)
        elif not literal:
            self._hide_bare_value(label, spares_word)

    def _hide_loose_literal(self, label: _Label, at: int, is_sure: bool) -> None:
        """A literal that only a comma or a blank parts from the name. It may as well be the next name of a list."""
        if not (literal := _literal(self._text, at)):
            return
        value = self._text[literal[0] : literal[1]]
        if re.match(r"--|-[a-zA-Z]\Z", value):
            return
        if label.is_flag:
            is_secret = not (label.is_weak and _is_plain(value))
        elif label.start < max(self._hidden_end, self._expression_end):  # a secret that reads like a name
            return
        else:
            is_long = len(value) >= names.SHORTEST_LOOSE_VALUE
            is_secret = is_sure or (is_long and value[0] not in " ,)]}" and not _is_plain(value))
        if is_secret:
            self._hide_value(*literal[:2])
            if self._is_code:
                self._hide_in_expression(at)

    def _word_end(self, at: int) -> int:
        return at + len(self._text[at : _end(_WORD, self._text, at)].rstrip("\\"))

    def _hide_bare_value(self, label: _Label, spares_word: bool) -> None:
        text, name, at = self._text, label.name, label.value
        if (inside := _end(r"(?a)[\w.-]*[(\[{]+", text, at)) > at and _literal(text, inside):
            self._hide_in_expression(at, is_call=True)
            return
        end = self._word_end(at)
        word = text[at:end].rstrip(",;)]}")
        self._lacks_value = at == len(text) or text[at:end] == "%s"
        if word.lower() in names.AUTHORIZATION_SCHEMES:
            credential = _end(" *", text, end)
            if text[at:end] == word and (after := self._word_end(credential)) > credential and word != name:
                end, word = after, ""
        if self._refers_to_a_secret(word, name) or (spares_word and word and _is_plain(word)):
            return
        while name.lower().endswith("cookie") and end > at and text.startswith("; ", end - 1):
            end = self._word_end(end + 1)
        if label.sign == "=" and (label.is_flag or label.before.endswith((", '", ', "'))):
            end = self._item_end(label.start, end)
        self._hide_value(at, end)
        if text.startswith(" = ", end) and (literal := _literal(text, end + 3)):  # the word was an annotation
            self._hide_value(*literal[:2])

    def _item_end(self, start: int, end: int) -> int:
        """An item of a command's list is one value, whatever it holds."""
        text, opening = self._text, start - 1
        while opening > 0 and text[opening - 1] == "\\":
            opening -= 1
        item = _literal(text, opening) if start else None
        close = item[1] if item else len(text) if self._is_literal and not start else end
        return end + len(text[end:close].partition(" -")[0])

    def _refers_to_a_secret(self, word: str, name: str) -> bool:
        if self._is_literal and re.fullmatch(r"(?a)\{[\w.-]*", word):
            return True
        is_reference = word.startswith(names.CODE_PREFIXES) or _last_part(word) == _last_part(name)
        return word in names.HARMLESS_VALUES or (is_reference and bool(_NAME.fullmatch(word)))

    def _hide_in_expression(
        self, at: int, is_call: bool = False, is_statement: bool = False, is_weak: bool = False
    ) -> None:
        """Hides the literals up to the expression's end, but for those that are keys or have a name of their own."""
        if at < (self._weak_end if is_weak else 0) or at < self._expression_end:
            return
        text, depth, is_key = self._text, 0, False
        callee = ""
        while at < len(text):
            character, previous = text[at], text[at - 1 : at]
            if literal := _literal(text, at):
                start, end, at = literal
                is_key = is_key or (depth > 0 and (previous == "=" or text.startswith(":", at)))
                may_be_secret = _is_opaque(text[start:end]) if is_weak else end - start >= names.SHORTEST_INNER_LITERAL
                if may_be_secret and not is_key:
                    self._hide(start, end)
                is_key, callee = False, ""
            elif name := _NAME.match(text, at):
                is_key, callee, at = False, name[0], name.end()
                if callee == "lambda":
                    break
            else:
                is_lookup = character == "(" and _last_part(callee).startswith(names.LOOKUP_FUNCTIONS)
                is_key = is_lookup or (character == "[" and (bool(callee) or previous in (")", "]")))
                depth += (character in "([{") - (character in ")]}")
                is_over = character in ")]}" if is_call else character == "," and not is_statement
                if depth < 0 or character in "\n#;" or (depth == 0 and is_over):
                    break
                callee, at = "", at + 1
        if is_weak:
            self._weak_end = at
        else:
            self._expression_end = at
