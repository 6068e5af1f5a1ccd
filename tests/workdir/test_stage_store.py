import errno
import threading

import pytest

from rotax.errors import RunError
from rotax.system import files
from rotax.workdir import stage_store


def test_a_second_worker_waits_for_the_first_to_leave_a_stage(tmp_path, monkeypatch):
    events, waiting = [], threading.Event()
    monkeypatch.setattr(files, "say", lambda _: waiting.set())

    def second():
        with stage_store.exclusive(tmp_path):
            events.append("second")

    worker = threading.Thread(target=second)
    with stage_store.exclusive(tmp_path):
        worker.start()
        assert waiting.wait(60)
        events.append("first")
    worker.join()
    assert events == ["first", "second"]


def test_a_file_system_without_locks_is_refused_and_not_waited_for(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", unsupported)
    monkeypatch.setattr(files, "say", pytest.fail)
    (tmp_path / ".lock").write_text("4242\nanother-node\n")
    with pytest.raises(RunError, match="supports locks"), stage_store.exclusive(tmp_path):
        pass
