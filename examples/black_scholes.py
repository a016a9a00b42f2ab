"""Price European options from NumPy's ufuncs alone.

Recorded, the 56 calls become one chain: each thread takes a tile of options through all of them,
and no intermediate array ever exists in full.
"""

import math
import time

import numpy as np

import hal

RATE, VOLATILITY = 0.02, 0.3
# Abramowitz and Stegun, formula 26.2.17, from the highest power down.
SCALE = 0.2316419
COEFFICIENTS = (1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.319381530)


def normal_cdf(apply, d):
    k = apply(np.divide, 1.0, apply(np.add, apply(np.multiply, apply(np.absolute, d), SCALE), 1.0))
    series = apply(np.multiply, k, COEFFICIENTS[0] / math.sqrt(math.tau))
    for coefficient in COEFFICIENTS[1:]:
        series = apply(np.multiply, apply(np.add, series, coefficient / math.sqrt(math.tau)), k)
    bell = apply(np.exp, apply(np.multiply, apply(np.square, d), -0.5))
    inside = apply(np.subtract, 0.5, apply(np.multiply, bell, series))
    return apply(np.add, apply(np.copysign, inside, d), 0.5)


def price(apply, spot, strike, years, call, put):
    """`apply` is `CommandBuffer.apply`, or anything that is called like it."""
    spread = apply(np.multiply, apply(np.sqrt, years), VOLATILITY)
    drift = apply(np.multiply, years, RATE + VOLATILITY**2 / 2)
    growth = apply(np.add, apply(np.log, apply(np.divide, spot, strike)), drift)
    d1 = apply(np.divide, growth, spread)
    d2 = apply(np.subtract, d1, spread)
    present = apply(np.multiply, apply(np.exp, apply(np.multiply, years, -RATE)), strike)
    gain = apply(np.multiply, spot, normal_cdf(apply, d1))
    apply(np.subtract, gain, apply(np.multiply, present, normal_cdf(apply, d2)), out=call)
    apply(np.add, apply(np.subtract, present, spot), call, out=put)  # put-call parity


def record(*operands):
    with hal.device().command_buffer(label="Black-Scholes") as cb:
        price(cb.apply, *operands)
    return cb


def call_now(ufunc, *inputs, out=None):
    return ufunc(*inputs, out=out)


def random_options(count):
    """Return spot prices, strike prices and years to expiry."""
    random = np.random.default_rng(0)
    limits = (5, 30), (1, 100), (0.25, 10)
    return [low + (high - low) * random.random(count, np.float32) for low, high in limits]


def exact_call(spot, strike, years):
    spread = VOLATILITY * math.sqrt(years)
    d1 = (math.log(spot / strike) + RATE * years) / spread + spread / 2
    first, second = (math.erfc(-d / math.sqrt(2)) / 2 for d in (d1, d1 - spread))
    return spot * first - strike * math.exp(-RATE * years) * second


def main(count=2_000_000):
    options = random_options(count)
    prices, expected = hal.zeros((2, count), np.float32), hal.zeros((2, count), np.float32)
    cb = record(*options, *prices)
    start = time.perf_counter()
    cb.run()
    middle = time.perf_counter()
    price(call_now, *options, *expected)
    end = time.perf_counter()
    assert np.array_equal(prices, expected)
    exact = [exact_call(*(float(each[index]) for each in options)) for index in range(1000)]
    assert np.allclose(prices[0, :1000], exact, rtol=0, atol=1e-4)
    print(f"{count:,} options in {len(cb)} commands, equal to NumPy's bit for bit")
    print(f"hal {1000 * (middle - start):.1f} ms, NumPy {1000 * (end - middle):.1f} ms")


if __name__ == "__main__":
    main()
