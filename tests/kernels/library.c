#include <hal_kernel.h>

struct settings { int8_t taps; double gain; };

static int convolve(const hal_call *call) {
    const struct settings *settings = (const struct settings *)call->state;
    double *out = (double *)call->bindings[0];
    const double *x = (const double *)call->bindings[1];
    if (call->end[0] + settings->taps - 1 > hal_shape(call, 1)[0])
        return hal_fail(call, "x is too short");
    for (int64_t i = call->begin[0]; i < call->end[0]; i++) {
        out[i] = 0;
        for (int tap = 0; tap < settings->taps; tap++) out[i] += settings->gain * x[i + tap];
    }
    return 0;
}

static int echo(const hal_call *call) {
    struct constants { uint8_t a; float b; int16_t c; double d; };
    const struct constants *given = (const struct constants *)call->constants;
    double *out = (double *)call->bindings[0];
    out[0] = given->a, out[1] = given->b, out[2] = given->c, out[3] = given->d;
    out[4] = hal_ndim(call, 0), out[5] = VERSION;
    return 0;
}

static int scale(const hal_call *call) {
    for (int64_t i = 0; i < call->end[0]; i++) {
        double x = *(double *)((char *)call->bindings[0] + i * call->steps[0]);
        *(double *)((char *)call->bindings[1] + i * call->steps[1]) =
            x * ((const struct settings *)call->state)->gain;
    }
    return 0;
}

HAL_EXPORT int count_up(const hal_call *call) {
    for (int64_t i = call->begin[0]; i < call->end[0]; i++) ((int64_t *)call->bindings[0])[i] = i;
    return 0;
}

#ifndef BARE
HAL_LIBRARY("int8 taps = 3, float64 gain",
            {"convolve", convolve, "out float64 out, in float64 x", HAL_DISPATCH},
            {"echo", echo, "out float64, uint8, float32, int16, float64", HAL_DISPATCH},
            {"scale", scale, "in float64, out float64", HAL_ELEMENTWISE})
#endif
