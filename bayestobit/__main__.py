"""`python -m bayestobit`: a worked example."""

import bayestobit as bt


def main() -> None:
    model = bt.Tobit("hours ~ free_time", bt.datasets.sport(), lower=0)
    fit = model.fit(seed=1)
    effects = fit.marginal_effects()
    comparison = bt.compare({"Bayes": fit, "MLE": model.mle()})
    print(fit, effects, comparison, sep="\n\n\n")


if __name__ == "__main__":
    main()
