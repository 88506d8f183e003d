"""Which kinds of features a fit tries: those asked for, or all that suit it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

from jstl.autoencoder.training import COARSE_TOLERANCE
from jstl.encoders import BUILT_IN, Cost, Pile, Recipe
from jstl.encoders.chain import Chain
from jstl.pipeline.request import Features, Request
from jstl.runtime import checks, options
from jstl.runtime.aliases import Json

# Of a far larger pile, to find out whether a kind is worth learning from all of it.
TRIAL_ROWS = 50_000
_TRIAL_IMAGES = 10_000  # fewer, as the kinds that can go on learning seldom win on images
_MANY_VALUES = 250_000


@dataclass(frozen=True, eq=False)
class Source:
    """One encoder of a fit: `recipe` learns it from `pile`, or it is `pile.start`, kept as it is.

    Attributes:
        first_pile: What it learns from before the comparison: `pile`, or a sample of it.
        uses: The recipes that share the encoder, with and without the inputs beside its features.
        options: What sets the recipe apart, if the fit has another of its kind.
    """

    recipe: Recipe
    pile: Pile
    first_pile: Pile
    is_kept: bool
    cost: Cost
    uses: tuple[Recipe, ...]
    options: str


class Entry(NamedTuple):
    """One thing that the classifier may be trained on."""

    source: Source
    features: str
    with_inputs: bool
    copies: int

    @property
    def key(self) -> tuple[str, int, str]:
        """What identifies the entry in a checkpoint."""
        return self.features, self.copies, self.source.options

    @property
    def is_raw(self) -> bool:
        return self.source.recipe.is_identity and not self.with_inputs

    def count_features(self, of_encoder: int) -> int:
        return of_encoder + self.with_inputs * self.source.pile.rows.shape[1]


@dataclass(frozen=True)
class _Given(Recipe):
    """Stands for a user's own kind, whose encoder comes with a model but whose recipe does not."""

    kind: str = ""

    @property
    def name(self) -> str:
        return self.kind

    def settings(self) -> dict[str, Json]:
        return {}


def as_recipes(features: Features, known: Sequence[Recipe] = BUILT_IN) -> list[Recipe]:
    """The recipes that `features=` names."""
    by_label, recipes = {recipe.label: recipe for recipe in known}, []
    if features == "auto":
        return list(by_label.values())
    for one in features if isinstance(features, list | tuple) and features else [features]:
        if isinstance(one, type) and issubclass(one, Recipe):
            raise TypeError(f"features needs a recipe, not its class: pass {one.__name__}()")
        if not isinstance(one, Recipe):
            checks.one_of("features", one, list(by_label))
        recipes.append(one if isinstance(one, Recipe) else by_label[str(one)])
    return recipes


def recipes_for(request: Request, pile: Pile, keywords: Mapping[str, object]) -> list[Recipe]:
    """The recipes to try, the default first, with the `keywords` of `jstl.fit` that are theirs."""
    base, warm = request.base, request.warm
    own = [name for name in (base.learned if base else ()) if name not in _names(BUILT_IN)]
    known = [*(_Given(name) for name in own), *BUILT_IN]
    if base and base.features not in [recipe.label for recipe in known]:
        known = [replace(r, with_inputs=True) for r in known if r.name == base.chosen] + known
    asked = warm.features if warm and request.features == "auto" else request.features
    recipes = as_recipes(asked, known)
    if warm and [recipe.label for recipe in recipes] != [warm.features]:
        raise ValueError(f"features must be {warm.features!r}, as in init, or left out")
    if asked == "auto":
        with_options = (_with_options(recipe, keywords, pile.earlier) for recipe in recipes)
        pairs = zip(recipes, with_options, strict=True)
        suitable = [r for r, full in pairs if _is_worth_trying(full, request, pile, keywords)]
        recipes = [recipe for recipe in suitable if not _objection(recipe, request)] or suitable
    for recipe in recipes:
        if objection := _objection(recipe, request):
            raise ValueError(objection)
    if not pile.layout.has_values and len(recipes) == 1 and recipes[0].is_identity:
        raise ValueError(f'features={asked!r} would see only how long the texts are; use "text"')
    if request.encoder and all(recipe.is_identity for recipe in recipes):
        raise ValueError(f"features={asked!r} would leave the encoder unused")
    if request.fine_tune and request.y is None:
        raise ValueError("fine_tune needs labels")
    for name in keywords:
        _require_used(name, recipes)
    return [_with_options(recipe, keywords, pile.earlier) for recipe in recipes]


def _is_worth_trying(
    recipe: Recipe, request: Request, pile: Pile, keywords: Mapping[str, object]
) -> bool:
    """Whether `auto` tries the recipe. One that can be fine-tuned need not suit the examples.

    It is enough that the fit wants it: by its options, a given model, fine-tuning, or no labels.
    """
    is_wanted = (
        any(name in options.names(type(recipe)) for name in keywords)
        or bool(request.base and recipe.name in request.base.learned)
        or request.fine_tune
        or request.y is None
    )
    is_possible = recipe.can_fine_tune and pile.layout.has_values
    return recipe.suits(pile.layout) or (is_possible and is_wanted)


def without_obstacles(
    recipes: list[Recipe], request: Request, pile: Pile
) -> tuple[list[Recipe], list[str]]:
    """The recipes that `features="auto"` can have, and a note on each kind that it cannot."""
    given, obstacles = request.base.encoders if request.base else {}, {}
    for name, recipe in {r.name: r for r in recipes if r.name not in given}.items():
        if found := next(filter(None, pile.run.hosts.gather(recipe.obstacle(pile))), None):
            obstacles[name] = found
    notes = [f"left out the {name} features: {why}" for name, why in obstacles.items()]
    return [recipe for recipe in recipes if recipe.name not in obstacles], notes


def trial_rows(request: Request, pile: Pile) -> int:
    return _TRIAL_IMAGES if pile.layout.image_shape and request.y is not None else TRIAL_ROWS


def sources_for(
    recipes: list[Recipe], request: Request, pile: Pile, n_trial: int, *, is_pile: bool
) -> list[Source]:
    """The encoders that the `recipes` need. `is_pile` says that no labeled row is in the pile."""
    plain = [replace(recipe, with_inputs=False) for recipe in recipes]
    sources: list[Source] = []
    for recipe in (recipe for place, recipe in enumerate(plain) if recipe not in plain[:place]):
        uses = {use.label: use for use, like in zip(recipes, plain, strict=True) if like == recipe}
        rivals = [other for other in plain if other.name == recipe.name and other != recipe]
        place = _names([source.recipe for source in sources]).count(recipe.name)
        start = request.base.encoders.get(recipe.name) if request.base else None
        own = replace(
            pile,
            start=start,
            suffix=f" ({place + 1})" if place else "",
            earlier=pile.earlier if start else {},
            settings={},
            health={},
        )
        # A few labeled rows would spoil an encoder that has learned from many.
        has_rows = is_pile or pile.n_rows >= pile.earlier.get("encoder_rows", float("inf"))
        can_continue = recipe.can_continue and request.init is not None
        is_kept = start is not None and not (can_continue and (has_rows or request.y is None))
        if is_kept:
            _require_same_options(recipe, pile.earlier, can_continue)
        resolved = recipe if is_kept else recipe.resolved(own)
        is_on_trial = len(recipes) > 1 and recipe.can_continue and not is_kept
        if is_on_trial and request.features == "auto" and request.y is not None:
            own = _stopping_sooner(own)
        first = _sampled(own, n_trial) if is_on_trial else own
        cost = Cost() if is_kept else resolved.cost(first)
        if start:
            chain = Chain(None, start, pile.rows.dtype.name)
            cost = cost._replace(n_features=chain.count_features(pile.rows.shape[1]))
        differences = _differences(recipe, rivals)
        sources.append(
            Source(resolved, own, first, is_kept, cost, tuple(uses.values()), differences)
        )
    return sources


def _stopping_sooner(pile: Pile) -> Pile:
    """The last steps of a large autoencoder take most of its time, and help no classifier."""
    schedule, is_large = pile.schedule, pile.n_rows * pile.rows.shape[1] >= _MANY_VALUES
    if is_large and schedule.is_accelerated and schedule.tolerance is None:
        return replace(pile, schedule=replace(schedule, tolerance=COARSE_TOLERANCE))
    return pile


def _sampled(pile: Pile, n_rows: int) -> Pile:
    if pile.n_rows <= 2 * n_rows:
        return pile
    sample = pile.run.hosts.share(pile.run.hosts.sample(pile.rows.stored, n_rows))
    return replace(pile, rows=replace(pile.rows, stored=sample))


def _names(recipes: Sequence[Recipe]) -> list[str]:
    return [recipe.name for recipe in recipes]


def _objection(recipe: Recipe, request: Request) -> str | None:
    if request.y is None and (recipe.is_identity or recipe.with_inputs):
        return f"features={recipe.label!r} is for a classifier, which needs labels"
    if request.encoder and not recipe.is_identity and recipe.name not in request.encoder.encoders:
        return f"the encoder has no {recipe.name}; it has {', '.join(request.encoder.learned)}"
    if request.fine_tune and not recipe.can_fine_tune:
        able = " or ".join(repr(other.label) for other in BUILT_IN if other.can_fine_tune)
        return f"fine_tune needs features such as {able}, not {recipe.label!r}"
    return None


def _require_used(keyword: str, recipes: list[Recipe]) -> None:
    if keyword in options.names(Recipe):
        raise TypeError(f"{keyword} belongs to one recipe, as in features=Dense({keyword}=True)")
    if any(keyword in options.names(type(recipe)) for recipe in recipes):
        return
    takers = [recipe for recipe in BUILT_IN if keyword in options.names(type(recipe))]
    owners = sorted(recipe.label for recipe in takers if not recipe.with_inputs)
    if not owners:
        raise TypeError(f"fit() got an unexpected keyword argument {keyword!r}")
    raise ValueError(
        f"{keyword} is an option of the features {owners[0]!r}, and this fit has only "
        f"{', '.join(dict.fromkeys(repr(recipe.label) for recipe in recipes))}; leave it out"
    )


def _with_options(
    recipe: Recipe, keywords: Mapping[str, Json], earlier: Mapping[str, Json]
) -> Recipe:
    """An option is the recipe's own, or else a keyword's, or else that of the `earlier` model."""
    values = recipe.options_in(earlier)
    for field in fields(recipe):
        if not options.is_default(field, own := getattr(recipe, field.name)):
            if field.name in keywords and keywords[field.name] != own:
                raise ValueError(f"{field.name} is given twice: as a keyword, and in {recipe}")
            values[field.name] = own
        elif field.name in keywords:
            values[field.name] = keywords[field.name]
    return replace(recipe, **values)


def _require_same_options(recipe: Recipe, earlier: Mapping[str, Json], can_continue: bool) -> None:
    for name, value in recipe.settings().items():
        if value not in (None, saved := earlier.get(name, value)):
            remedy = (
                f"to change {name}, pass unlabeled rows too" if can_continue else "leave it out"
            )
            raise ValueError(
                f"the given model's encoder has {name}={saved!r}, and is used as it is; {remedy}"
            )


def _differences(recipe: Recipe, rivals: list[Recipe]) -> str:
    if strangers := [other for other in rivals if type(other) is not type(recipe)]:
        kinds = f"{type(recipe).__name__} and {type(strangers[0]).__name__}"
        raise ValueError(f"{kinds} are both named {recipe.name!r}; give each its own name")
    return ", ".join(
        f"{name}={getattr(value, '__name__', value)}"
        for name, value in vars(recipe).items()
        if any(vars(other)[name] != value for other in rivals)
    )
