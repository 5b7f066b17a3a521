"""One parser reads every duration, of a setting or of an option."""

from datetime import timedelta

import pytest

from segvcatch._settings import Settings


@pytest.mark.parametrize("name", ["timeout", "hang_seconds"])
def test_a_setting_takes_seconds_or_a_unit(name):
    cases = {90: 90, "1e2": 100, " 1.5 ": 1.5, "250ms": 0.25, "30s": 30, "5 m": 300, "2h": 7200, timedelta(1): 86400}
    for value, seconds in cases.items():
        (settings := Settings()).update({name: value})
        assert getattr(settings, name) == seconds


@pytest.mark.parametrize("name", ["timeout", "hang_seconds"])
def test_a_bad_duration_is_refused_with_the_settings_name(name):
    for value in ("", "m", "5 minutes", "5mm", "5M", "-1s", "nan", "inf", "1e400h", "5w", True):
        with pytest.raises(ValueError, match=f"^{name}=.* is not valid: it must be"):
            Settings().update({name: value})
