import threading

from rotax import stage_store


def test_a_second_worker_waits_for_the_first_to_leave_a_stage(tmp_path, monkeypatch):
    events, waiting = [], threading.Event()
    monkeypatch.setattr(stage_store, "say", lambda _: waiting.set())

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
