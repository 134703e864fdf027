import sys

import pytest

from testbed.errors import TestbedError
from testbed.processes import Daemons
from testbed.waiting import WaitTimeout, wait_until


def test_a_missing_key_means_not_yet():
    states = iter([{}, {"ready": 0}, {"ready": 2}])
    assert wait_until("pods", lambda: next(states)["ready"], interval_seconds=0) == 2


def test_a_timeout_says_what_was_awaited_and_what_was_seen():
    with pytest.raises(WaitTimeout, match=r"two pods.*KeyError: 'ready'"):
        wait_until("two pods", lambda: {}["ready"], timeout_seconds=0)


def test_a_program_that_dies_ends_the_wait_with_its_last_words(tmp_path):
    with Daemons(tmp_path) as daemons:
        daemons.start("server", [sys.executable, "-c", "raise SystemExit('port taken')"])
        with pytest.raises(TestbedError, match=r"(?s)server ended with status 1.*port taken"):
            daemons.wait_for("server", lambda: False)
