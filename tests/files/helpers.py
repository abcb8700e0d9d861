"""What the tests of model files share."""

import ctsid


def fit(data, model, **options):
    return ctsid.identify(data, model=model, workers=0, **{"time": "t", "output": "y"} | options)


def estimates(result):
    return {row.name: row.estimate for row in result.parameters}


def positive(**guesses):
    return {name: {"guess": guess, "min": 0} for name, guess in guesses.items()}
