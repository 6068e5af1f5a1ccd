import os
import subprocess
import sys
import types

import pytest

from rotax.code_digests import code_of

SOURCE = '''
import dataclasses, enum, functools, logging, types, typing
import flax.linen as nn, jax, jax.numpy as jnp, optax

class Constants:
    SIGN = 1.0
    @classmethod
    def twice(cls): return 2 * cls.SIGN

class Weighted:
    def __init__(self, weight): self.weight = weight + 0
    def __call__(self, x): return self.weight * x

class Pair(typing.NamedTuple):
    left: int
    def total(self): return self.left + 11

class Mode(enum.Enum):
    A, B = 1, 2

class Layer(nn.Module):
    width: int = 12
    def __call__(self, x):
        """Some words."""
        return x * self.width

@dataclasses.dataclass
class Unset:
    later: int = dataclasses.field(init=False)

def decorated(function):
    @functools.wraps(function)
    def wrapper(x): return function(x) + 13
    return wrapper

@decorated
def inner(x): return x + 14

@jax.custom_vjp
def straight(x): return x
straight.defvjp(lambda x: (x, None), lambda _, gradient: (15 * gradient,))

@jax.custom_gradient
def custom(x): return x, lambda gradient: 16 * gradient

mapped = jax.jit(jax.vmap(lambda x: x + 17, in_axes=0))
schedule, combine, space = optax.linear_schedule(0, 18, 10), jnp.add, types.SimpleNamespace(rate=19)
weighted, pair, mode, key, steps = Weighted(0.1), Pair(1), Mode.A, jax.random.key(20), range(21)
loop = [logging.getLogger("mine"), Unset(), {"a", "b", "c"}]
loop.append(loop)

def loss(x):
    if x:
        x += 1
    x += 2
    used = (Constants, weighted, pair, mode, Layer, inner, straight, custom, mapped, schedule, combine, space)
    return used, key, steps, loop, helper.scaled(x)
'''


@pytest.fixture
def digests(monkeypatch):
    def module(name, source, **names):
        made = types.ModuleType(name)
        vars(made).update(names, __file__=f"/somewhere/{name.removeprefix('loaded_')}.py")
        monkeypatch.setitem(sys.modules, name, made)
        exec(compile(source, made.__file__, "exec"), vars(made))
        return made

    def of(source=SOURCE, power=1, name="mine"):
        helper = module("helper", f"POWER = {power}\ndef scaled(x): return x ** POWER")
        return code_of(module(name, source, helper=helper).loss)

    return of


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("SIGN = 1.0", "SIGN = -1.0"),
        ("2 * cls", "3 * cls"),
        ("weight + 0", "weight - 0"),
        ("Weighted(0.1)", "Weighted(0.2)"),
        ("Mode.A,", "Mode.B,"),
        ("in_axes=0", "in_axes=1"),
        ("jnp.add", "jnp.multiply"),
        ("    x += 2", "        x += 2"),
        *((str(number), "99") for number in range(11, 22)),
    ],
)
def test_an_edit_changes_a_digest(digests, old, new):
    assert SOURCE.count(old) == 1 and digests(SOURCE.replace(old, new)) != digests()


def test_an_edit_in_another_file_of_the_user_s_counts_and_is_named(digests):
    before, after = digests(), digests(power=2)
    assert [name for name in before if before[name] != after[name]] == ["helper.scaled"]


def test_comments_layout_docstrings_and_the_module_s_name_do_not_count(digests):
    reworded = SOURCE.replace("Some words.", "Others.").replace("    x += 2", "\n    # Why.\n    x += (\n2)")
    assert digests(reworded, name="loaded_mine") == digests()


def test_every_process_gets_the_same_digests():
    program = """
from rotax.config.catalogue import METHODS
from rotax.config.planning import make_plan
from rotax.experiments.records import code_of
for name, entry in METHODS.items():
    print(code_of(make_plan({"method.name": name, "budget": "cpu", "method.rotation_aware": entry.takes_mask})))
"""
    first, second = (
        subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert first == second and b"max_of_quads" in first
