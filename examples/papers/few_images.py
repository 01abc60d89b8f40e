"""All three heads' claims side by side, from 500 and 1,000 images, each with the same tuning.

Every method, and softmax, tries three settings on the validation split. The best of each is then
trained on new seeds and counted on the test split.
"""

from typing import Any

from protocol import Protocol

import keras_heads as kh

SETTINGS: dict[str, dict[str, dict[str, Any]]] = {
    "softmax": {f"rate {rate}": {"learning_rate": rate} for rate in (3e-3, 1e-3, 1e-2)},
    "companions": {f"α {alpha}": {"companions": "auto", "companion_weight": alpha} for alpha in (0.3, 0.1, 1.0)},
    "noisy softmax": {f"α {a}": {"loss": "noisy-softmax", "loss_options": {"alpha": a}} for a in (0.1, 0.3, 1.0)},
    "radius-margin": {f"λ {lam}": {"loss": "radius-margin", "loss_options": {"lam": lam}} for lam in (1.0, 0.1, 0.3)},
}


def validation_error(data: kh.data.Data, seed: int, options: dict[str, Any]) -> float:
    guesses = kh.train(data, seed=seed, **options).probabilities("validation").argmax(axis=1)
    return float((guesses != data.splits["validation"].labels).mean())


def tuned(run: Protocol) -> None:
    """Companions, noisy softmax and radius-margin against softmax"""
    choices, best = run.choices("nin", 100), {}
    for method, settings in SETTINGS.items():
        errors = {}
        for name, setting in list(settings.items())[: run.pick(1, 3, 3)]:
            options = choices | best.get("softmax", {}) | setting  # the others start from softmax's best rate
            seeds = range(100, 100 + run.pick(1, 2, 3))
            errors[name] = sum(validation_error(run.images(500, seed), seed, options) for seed in seeds) / len(seeds)
        best[method] = best.get("softmax", {}) | settings[min(errors, key=errors.__getitem__)]
        print(f"{method}, validation error: " + ", ".join(f"{k}: {v:.2%}" for k, v in errors.items()), flush=True)
    for count in run.pick([500], [500, 1000], [500, 1000]):
        comparison = kh.compare(lambda seed, count=count: run.images(count, seed), best, run.seeds, "test", **choices)
        run.show(f"{count} images", comparison)


def main(argv: list[str] | None = None) -> None:
    Protocol(__doc__, [tuned], argv).run()


if __name__ == "__main__":
    main()
