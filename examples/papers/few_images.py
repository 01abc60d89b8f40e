"""All three heads' claims side by side, from 500 and 1,000 images, each with the same tuning.

Every method, and softmax, tries equally many settings on the validation split. The best of each is
then trained on new seeds and counted on the test split.
"""

from dataclasses import dataclass
from typing import Any

import keras
from protocol import Protocol, Recipes


@dataclass
class Supervision(keras.callbacks.Callback):
    """Sets the companions' γ and decay, which a recipe leaves at their defaults."""

    gamma: float = 0.0
    decay: bool = True

    def __post_init__(self) -> None:
        super().__init__()

    def set_model(self, model: Any) -> None:
        super().set_model(model)
        model.supervision.gamma, model.supervision.decay = self.gamma, self.decay


def companions(alpha: float, **options: Any) -> dict[str, Any]:
    return {"companions": "auto", "companion_weight": alpha, **options}


def noisy(alpha: float, **options: Any) -> dict[str, Any]:
    return {"loss": "noisy-softmax", "loss_options": {"alpha": alpha}, **options}


def radius(lam: float, **options: Any) -> dict[str, Any]:
    return {"loss": "radius-margin", "loss_options": {"lam": lam}, **options}


SOFTMAX = {
    f"rate {rate}, weight decay {decay}": {"learning_rate": rate, "weight_decay": decay}
    for decay in (0.05, 0.5)
    for rate in (3e-3, 1e-3, 1e-2, 3e-4)
}


def settings(rate: float) -> dict[str, Recipes]:
    """Return what each method tries, where `rate` is softmax's best."""
    slower = {"learning_rate": rate / 3}
    return {
        "companions": {
            **{f"α {alpha}": companions(alpha) for alpha in (0.1, 0.3, 1.0, 3.0)},
            "α 0.3, no decay": companions(0.3, callbacks=[Supervision(decay=False)]),
            "α 0.3, γ 0.1": companions(0.3, callbacks=[Supervision(gamma=0.1)]),
            "α 0.3, SVM": companions(0.3, companion_loss="svm"),
            "α 0.3, a third of the rate": companions(0.3, **slower),
        },
        "noisy softmax": {
            **{f"α {alpha}": noisy(alpha) for alpha in (0.1, 0.05, 0.2, 0.02, 0.4)},
            **{f"α {alpha}, a third of the rate": noisy(alpha, **slower) for alpha in (0.05, 0.1, 0.2)},
        },
        "radius-margin": {
            **{f"λ {lam}": radius(lam) for lam in (1.0, 0.3, 3.0, 0.1, 10.0)},
            "λ 1, no alternation": radius(1.0, alternate=False),
            **{f"λ {lam}, a third of the rate": radius(lam, **slower) for lam in (0.3, 1.0)},
        },
    }


def tuned(run: Protocol) -> None:
    """Companions, noisy softmax and radius-margin against softmax"""
    choices = run.choices("nin", 100) | {"augment": "none"}

    def best(method: str, options: Recipes, **shared: Any) -> dict[str, Any]:
        tried = dict(list(options.items())[: run.pick(1, 3, 8)])
        return run.best(method, lambda seed: run.images(500, seed), tried, **(choices | shared))

    softmax = best("softmax", SOFTMAX)
    recipes = {"softmax": softmax}
    for method, options in settings(softmax["learning_rate"]).items():
        recipes[method] = softmax | best(method, options, **softmax)
    for count in run.pick([500], [500, 1000], [500, 1000]):
        run.compare(f"{count} images", lambda seed, count=count: run.images(count, seed), recipes, **choices)


def main(argv: list[str] | None = None) -> None:
    Protocol(__doc__, [tuned], argv).run()


if __name__ == "__main__":
    main()
