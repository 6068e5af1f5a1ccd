import jax

from rotax.experiments import time_left


def test_compiling_is_left_out_of_the_first_training_alone(monkeypatch, capsys):
    clock = iter([0, 100, 100, 130])
    monkeypatch.setattr(time_left, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    estimate = time_left.TimeLeft(count=5, to_do=3)
    for spans in ([(10, 80), (20, 30), (70, 100)], [(100, 110)]):
        with estimate.timing():
            for span in spans:
                jax.monitoring.record_event_time_span("/jax/core/compile/backend_compile_duration", *span)
    assert capsys.readouterr().err.splitlines() == ["2 trainings left: about 20 s.", "1 training left: about 30 s."]


def test_jax_reports_its_compilations():
    with time_left._noting_compilations() as spans:
        jax.jit(lambda x: x + 1)(0)
    assert spans
