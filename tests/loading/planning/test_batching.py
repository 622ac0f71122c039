from dataclasses import fields

from shardmill.loading.planning.batching import Batching


def test_the_defaults_that_saved_states_leave_out_never_change():
    defaults = {field.name: field.default for field in fields(Batching)}
    given = {name: value for name, value in defaults.items() if value not in (None, False)}
    assert given == {"multiple": 1, "shuffle": True, "window": 768_000_000}
