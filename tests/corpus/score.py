"""usage: PYTHON tests/corpus/score.py [-v]

Diagnoses each dump of the corpus, and counts the answers that are true, only a symptom, and wrong. It fails on a wrong
one, and on one that was true and no longer is.
"""

import sys
from collections import Counter
from pathlib import Path

from cases import CASES, LOOK_ALIKES

from segvcatch.diagnosis import diagnose
from segvcatch.diagnosis.symptoms.table import SYMPTOM_IDS
from segvcatch.store.reading import load

# No dump of these shows the cause. All the others but the look-alikes get the true one.
ONLY_A_SYMPTOM = {"overrun_found_later", "none_for_a_string"}


def judge(case):
    """The kind of answer, and its sentence."""
    dump = load(Path(__file__).with_name("dumps") / f"{case.name}.json.gz")
    diagnose(dump)
    best = dump.findings[0]
    sentence = f"{best.summary} {best.unexplained or ''}".strip()
    causes = {finding.id for finding in dump.findings if finding.confidence != "hint"} - SYMPTOM_IDS
    has_failed = any(error.stage == "findings" for error in dump.soft_errors)
    if has_failed or causes - {case.finding, *case.also} or any(words in sentence for words in case.never):
        return "wrong", sentence
    is_true = best.id in (case.finding, *case.also) and all(words in sentence for words in case.says)
    return "true" if is_true and not best.unexplained else "symptom", sentence


def main(is_verbose):
    counts, faults = Counter(), 0
    for case in CASES:
        answer, sentence = judge(case)
        counts[answer] += 1
        is_fault = answer == "wrong" or (answer == "symptom" and case.finding and case.name not in ONLY_A_SYMPTOM)
        faults += bool(is_fault)
        if is_fault or is_verbose:
            print(f"{case.name}: {answer}\n  cause:  {case.cause}\n  answer: {sentence}")
    print(
        f"Corpus of {len(CASES)} dumps, {len(LOOK_ALIKES)} of them look-alikes: "
        f"{counts['true']} true, {counts['symptom']} only a symptom, {counts['wrong']} wrong"
    )
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main("-v" in sys.argv))
