"""How a model is trained."""

from typing import final

from pydantic import BaseModel, ConfigDict, Field


@final
class Recipe(BaseModel):
    """Adam on the cross-entropy, with a learning rate that falls to zero along a cosine."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    epochs: int = Field(default=60, ge=1, le=10_000)
    batch_size: int = Field(default=125, ge=1)
    learning_rate: float = Field(default=1e-3, gt=0, le=1)


# By data set and architecture: these land near the accuracies of the paper's
# Table I. CINIC-10's are CIFAR-10's, lengthened or shortened as that table suggests, and untried.
_PAPER_RECIPES = {
    ("mnist", "fc"): Recipe(epochs=300, learning_rate=1e-4),
    ("mnist", "cnn"): Recipe(epochs=20, learning_rate=3e-3),
    ("fashion-mnist", "fc"): Recipe(epochs=250, learning_rate=2.5e-4),
    ("fashion-mnist", "cnn"): Recipe(epochs=30, learning_rate=3e-3),
    ("cifar10", "fc"): Recipe(epochs=22),
    ("cifar10", "cnn"): Recipe(epochs=26),
    ("cinic10", "fc"): Recipe(epochs=30),
    ("cinic10", "cnn"): Recipe(epochs=24),
}
# Networks with biases and no normalisation need more steps, and larger ones.
_INT8_RECIPE = Recipe(batch_size=64, learning_rate=3e-3)


def recipe_for(dataset: str | None, architecture: str, given: Recipe) -> Recipe:
    """Return the data set's own recipe, if it has one, with the fields that were set in `given`."""
    usual = _INT8_RECIPE if architecture == "int8" else Recipe()
    base = _PAPER_RECIPES.get((dataset or "", architecture), usual)
    return Recipe(**base.model_dump() | given.model_dump(exclude_unset=True))
