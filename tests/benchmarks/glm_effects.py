"""CPU seconds of a generalised linear model's predictions and marginal effects on many rows."""

import time
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

import sm_bayescompare as smb

ROW_COUNT = 1_000_000


def time_call(function):
    start = time.process_time()
    function()
    return time.process_time() - start


def time_questions(result, data):
    calls = {
        "predict": partial(result.predict, data),
        "conf_int()": lambda: result.get_prediction(data).conf_int(),
        "conf_int(obs=True)": lambda: result.get_prediction(data).conf_int(obs=True),
        "get_margeff": lambda: repr(result.get_margeff()),
    }
    return {name: min(time_call(call) for _ in range(2)) for name, call in calls.items()}


def benchmark_speed():
    generator = np.random.default_rng(0)
    data = pd.DataFrame(generator.normal(size=(ROW_COUNT, 8)), columns=list("abcdefgh"))
    rates = np.exp(1 + 0.3 * data["a"]) * generator.gamma(3, 1 / 3, ROW_COUNT)
    responses = {
        "logit": generator.binomial(1, special.expit(data["a"] - 1)),
        "poisson": generator.poisson(rates),
    }
    seconds = {
        family: time_questions(
            smb.BayesianGLM("y ~ .", data.assign(y=y), family=family).fit(), data
        )
        for family, y in responses.items()
    }
    print(pd.DataFrame(seconds).T.round(1))
