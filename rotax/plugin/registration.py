"""Checking a user's method and adding it to the built-in ones, from Python or from a file."""

import dataclasses
import inspect
import re
import sys
import types
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rotax.config.keys import BUDGETS, KEYS, Role, checked, flatten, role_of
from rotax.config.resolution import keys_with
from rotax.config.usage import PLUGIN_READS
from rotax.errors import UserError
from rotax.methods.method import Method, MethodSettings
from rotax.methods.recipes import Recipes, extend
from rotax.methods.registry import METHODS, Builder, Entry, register
from rotax.networks.encoders import ENCODERS, PRETRAINED
from rotax.system.arguments import check_choice
from rotax.system.source_digests import plugin_digests

ABILITIES = ("trains", "networks", "takes_mask", "takes_any_set", "takes_detector", "needs_up")
_PLAIN_RECIPES: Recipes = {"paper": {"train.epochs": 100}, "cpu": {"train.steps": 500}}


def register_method(
    name: str,
    build: Builder,
    *,
    like: str | None = None,
    recipes: Mapping[str, Mapping[str, Any]] | None = None,
    options: type | None = None,
    **abilities: Any,
) -> None:
    """Makes a method known by name to experiments, `Detector` and `load`. Registering it again replaces it.

    Args:
        name: for `method.name` and `--method`.
        build: from `rotax.plugin.MethodSettings` to a `rotax.plugin.Method`.
        like: a built-in method, whose recipes and abilities it has wherever the arguments below leave them out.
        recipes: settings by dotted key for each budget, such as {"paper": {"train.epochs": 100}}. They must give the
            length of training. With neither these nor `like`, that is 100 epochs, and 500 steps at `cpu`.
        options: a frozen dataclass of its own hyperparameters, each a bool, int, float or str with a default. They
            become the config keys `method.<field>`, and reach `build` as `settings.options`.

    Abilities:
        trains: False if it has no phase of training.
        networks: the encoders that it accepts as `network.name`.
        takes_mask: it reads `example.preserving`, and so may be rotation-aware.
        takes_any_set: it trains on `SETS[settings.transformations]`, whose columns the mask then has. Any other
            method's mask is about the four rotations.
        takes_detector: it scores with `feature_scorer`, and so may take `score.detector`.
        needs_up: it learns to tell rotations apart, and so may take the layout score.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        raise UserError(f"A method's name must be letters, digits and underscores, not {name!r}.")
    if name in METHODS and not METHODS[name].plugin:
        raise UserError(f"{name} is a built-in method. Give yours another name.")
    if not callable(build):
        raise UserError(f"The build of {name} must be a function from settings to a Method, not {build!r}.")
    if options is not None:
        _check_options(name, options)
    plugin, code = _plugin_and_code(name, inspect.stack(context=0)[1:])
    for ability in abilities:
        check_choice("argument of register_method", ability, ABILITIES)
    base = _PLAIN_RECIPES if recipes is None else {}
    plain = Entry(base, {}, objectives=KEYS["train.objective"].choices, build=build)
    entry = dataclasses.replace(
        _built_in(like) if like else plain,
        reads=PLUGIN_READS,
        options=options,
        plugin=plugin,
        plugin_code=code,
        has_bank=False,  # Updates and ONNX would follow the built-in method's score.
        **abilities,
    )
    for network in entry.networks:
        check_choice("network", network, tuple(ENCODERS))
    if entry.trains and set(entry.networks) & set(PRETRAINED):
        raise UserError(f"{name} trains, and a pretrained encoder is frozen. Set trains=False, or name other networks.")
    joined = extend(entry.recipes, **_checked_recipes(name, entry, {} if recipes is None else recipes))
    entry = dataclasses.replace(entry, recipes=joined, build=_guarded(build, plugin, entry.trains))
    register(name, **vars(entry))


def _plugin_and_code(name: str, callers: Sequence[inspect.FrameInfo]) -> tuple[str, dict[str, str]]:
    """The file that registers the method. If that is a helper, the file that called it may hold the loss."""

    def of(caller: inspect.FrameInfo) -> tuple[str, dict[str, str]]:
        file = Path(caller.frame.f_globals.get("__file__") or name).name
        return file, plugin_digests(file, caller.filename, caller.frame.f_globals)

    plugin, code = of(callers[0])
    module = next((caller for caller in callers if caller.function == "<module>"), callers[0])
    of_module = code if module is callers[0] else of(module)[1]
    imports_the_helper = code[plugin] in of_module.values()
    return plugin, code | of_module if imports_the_helper else code


def _built_in(name: str) -> Entry:
    check_choice("built-in method", name, [known for known, entry in METHODS.items() if not entry.plugin])
    return METHODS[name]


def built_in(name: str, settings: MethodSettings) -> Method:
    """That method as rotax builds it, for a plug-in that changes only a part of it."""
    return _built_in(name).build(settings)


def _check_options(name: str, options: Any) -> None:
    if not (isinstance(options, type) and dataclasses.is_dataclass(options) and vars(options).get("__hash__")):
        raise UserError(f"The options of {name} must be a class under @dataclasses.dataclass(frozen=True).")
    for field in dataclasses.fields(options):
        if f"method.{field.name}" in KEYS:
            raise UserError(f"method.{field.name} is a key of rotax's own. Rename that option of {name}.")
        kind = type(field.default)
        if kind not in (bool, int, float, str):
            raise UserError(f"The option {field.name} of {name} needs a default that is a bool, int, float or str.")
        if field.type in (float, "float") and kind is int:
            raise UserError(f"The option {field.name} of {name} is a float. Write its default as {field.default}.0.")


def _checked_recipes(name: str, entry: Entry, recipes: Any) -> Recipes:
    if not isinstance(recipes, Mapping) or not all(isinstance(recipe, Mapping) for recipe in recipes.values()):
        raise UserError(f"The recipes of {name} must give settings by budget, as in {_PLAIN_RECIPES}.")
    accepted, keys = {}, keys_with(entry.option_defaults)
    for step, recipe in recipes.items():
        try:
            check_choice("budget", str(step).partition("/")[0], BUDGETS)
            accepted[step] = {key: checked(key, value, keys) for key, value in flatten(recipe).items()}
        except UserError as error:
            raise UserError(f"In the {step} recipe of {name}: {error}") from error
        for key in accepted[step]:
            if role_of(key) is not Role.TUNES:
                raise UserError(f"{key} belongs in a config or a flag, and not in the {step} recipe of {name}.")
    return accepted


def _guarded(build: Builder, plugin: str, trains: bool) -> Builder:
    def guarded(settings: MethodSettings) -> Method:
        method = build(settings)
        if not isinstance(method, Method) or not isinstance(method.phases, tuple | list) or None in method[:3]:
            raise UserError(f"The plug-in {plugin} must build a Method((phase, ...), extractor, scorer).")
        if bool(method.phases) != trains:
            has = "no phase" if trains else "phases"
            raise UserError(f"{settings.name} of {plugin} has {has} of training. Register it with trains={not trains}.")
        return method

    return guarded


def load_file(path: Path) -> None:
    """Runs a plug-in's file, as `--plugin` does. It may import the files that lie beside it."""
    path = path.expanduser().absolute()
    if not path.is_file():
        raise UserError(f"There is no plug-in file {path}. Check the path.")
    # The name has no dot, and cannot be taken for that of an installed module.
    module_name = "rotax_plugin_" + re.sub(r"\W", "_", path.stem)
    module = sys.modules[module_name] = types.ModuleType(module_name)
    module.__file__ = str(path)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    before = dict(METHODS)
    # Cached bytecode is checked by the file's size and second, and would miss a quick edit of one digit.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    if before == METHODS:
        raise UserError(f"The plug-in {path.name} registers no method. End it with rotax.register_method(name, build).")
