/* The arithmetic of the rules. rules.c includes this once for each floating type, as T, with
 * TYPED(name) giving a name for that type. */

VD_INLINE T TYPED(sign)(T x)
{
    return x > 0 ? 1 : x < 0 ? -1 : x;
}

/* The proximal step for L1 and L2 penalties that are already scaled by the rate. */
VD_INLINE T TYPED(shrink)(T x, T l1, T l2)
{
    T excess = fabs(x) - l1;
    return (l1 > 0 ? TYPED(sign)(x) * (excess < 0 ? 0 : excess) : x) / (1 + l2);
}

LOOP(add)
{
    for (int64_t i = 0; i < count; i++)
        var[i] += g[i];
}

LOOP(subtract)
{
    for (int64_t i = 0; i < count; i++)
        var[i] -= g[i];
}

VECTORIZED_LOOP(divide)
{
    (void)gradient;
    T *var = state[0];
    const T divisor = H(0);
    for (int64_t i = 0; i < count; i++)
        var[i] /= divisor;
}

LOOP(moving_average)
{
    const T rate = 1 - H(0);
    for (int64_t i = 0; i < count; i++)
        var[i] -= (var[i] - g[i]) * rate;
}

LOOP(sgd)
{
    const T lr = H(0);
    for (int64_t i = 0; i < count; i++)
        var[i] -= g[i] * lr;
}

LOOP(proximal_sgd)
{
    const T lr = H(0), l1 = H(1), l2 = H(2);
    for (int64_t i = 0; i < count; i++)
        var[i] = TYPED(shrink)(var[i] - g[i] * lr, l1 * lr, l2 * lr);
}

LOOP(momentum)
{
    T *accum = state[1];
    const T lr = H(0), momentum = H(1);
    const bool nesterov = hyper->option;
    for (int64_t i = 0; i < count; i++) {
        T a = accum[i] = accum[i] * momentum + g[i];
        var[i] -= nesterov ? g[i] * lr + a * momentum * lr : a * lr;
    }
}

LOOP(keras_momentum)
{
    T *accum = state[1];
    const T lr = H(0), momentum = H(1);
    const bool nesterov = hyper->option;
    for (int64_t i = 0; i < count; i++) {
        T a = accum[i] = accum[i] * momentum - g[i] * lr;
        var[i] += nesterov ? a * momentum - g[i] * lr : a;
    }
}

VD_INLINE T TYPED(adam_rate)(const vd_hyper *hyper)
{
    return H(2) * sqrt(1 - H(1)) / (1 - H(0));
}

LOOP(adam)
{
    T *m = state[1], *v = state[2];
    const T rate = TYPED(adam_rate)(hyper), beta1 = H(3), beta2 = H(4), epsilon = H(5);
    const bool nesterov = hyper->option;
    for (int64_t i = 0; i < count; i++) {
        T mean = m[i] += (g[i] - m[i]) * (1 - beta1);
        T square = v[i] += (g[i] * g[i] - v[i]) * (1 - beta2);
        T direction = nesterov ? g[i] * (1 - beta1) + beta1 * mean : mean;
        var[i] -= direction * rate / (sqrt(square) + epsilon);
    }
}

LOOP(amsgrad)
{
    T *m = state[1], *v = state[2], *vhat = state[3];
    const T rate = TYPED(adam_rate)(hyper), beta1 = H(3), beta2 = H(4), epsilon = H(5);
    for (int64_t i = 0; i < count; i++) {
        T mean = m[i] += (g[i] - m[i]) * (1 - beta1);
        T square = v[i] += (g[i] * g[i] - v[i]) * (1 - beta2);
        T peak = vhat[i] = VD_MAX(square, vhat[i]);
        var[i] -= mean * rate / (sqrt(peak) + epsilon);
    }
}

LOOP(adamax)
{
    T *m = state[1], *v = state[2];
    const T rate = H(1) / (1 - H(0)), beta1 = H(2), beta2 = H(3), epsilon = H(4);
    for (int64_t i = 0; i < count; i++) {
        T mean = m[i] += (g[i] - m[i]) * (1 - beta1);
        T size = fabs(g[i]), peak = v[i] = VD_MAX(size, beta2 * v[i]);
        var[i] -= rate * (mean / (peak + epsilon));
    }
}

LOOP(adagrad)
{
    T *accum = state[1];
    const T lr = H(0), epsilon = H(1);
    const bool frozen = hyper->option;
    for (int64_t i = 0; i < count; i++) {
        T a = accum[i] = frozen ? accum[i] : accum[i] + g[i] * g[i];
        var[i] -= g[i] * lr / (sqrt(a) + epsilon);
    }
}

LOOP(adagrad_da)
{
    T *sums = state[1], *squares = state[2];
    const T lr = H(0), l1 = H(1), l2 = H(2), step = H(3);
    for (int64_t i = 0; i < count; i++) {
        T sum = sums[i] += g[i], square = squares[i] += g[i] * g[i];
        var[i] = -lr * TYPED(shrink)(sum, l1 * step, 0) / (l2 * step * lr + sqrt(square));
    }
}

LOOP(proximal_adagrad)
{
    T *accum = state[1];
    const T lr = H(0), l1 = H(1), l2 = H(2);
    for (int64_t i = 0; i < count; i++) {
        T a = accum[i] += g[i] * g[i], rate = lr / sqrt(a);
        var[i] = TYPED(shrink)(var[i] - g[i] * rate, l1 * rate, l2 * rate);
    }
}

LOOP(adadelta)
{
    T *accum = state[1], *accum_update = state[2];
    const T lr = H(0), rho = H(1), epsilon = H(2);
    for (int64_t i = 0; i < count; i++) {
        T a = accum[i] = accum[i] * rho + g[i] * g[i] * (1 - rho);
        T update = sqrt(accum_update[i] + epsilon) / sqrt(a + epsilon) * g[i];
        var[i] -= update * lr;
        accum_update[i] = accum_update[i] * rho + update * update * (1 - rho);
    }
}

LOOP(rmsprop)
{
    T *ms = state[1], *mom = state[2];
    const T lr = H(0), rho = H(1), momentum = H(2), epsilon = H(3);
    for (int64_t i = 0; i < count; i++) {
        T square = ms[i] += (g[i] * g[i] - ms[i]) * (1 - rho);
        T step = mom[i] = mom[i] * momentum + g[i] * lr / sqrt(square + epsilon);
        var[i] -= step;
    }
}

LOOP(centered_rmsprop)
{
    T *mg = state[1], *ms = state[2], *mom = state[3];
    const T lr = H(0), rho = H(1), momentum = H(2), epsilon = H(3);
    for (int64_t i = 0; i < count; i++) {
        T square = ms[i] += (g[i] * g[i] - ms[i]) * (1 - rho);
        T mean = mg[i] += (g[i] - mg[i]) * (1 - rho);
        T step = mom[i] = mom[i] * momentum + g[i] * lr / sqrt(square - mean * mean + epsilon);
        var[i] -= step;
    }
}

/* `is_root` is a constant at each call, so that the usual power's loop has no pow and vectorizes.
 */
VD_INLINE void TYPED(ftrl_body)(void *const *state, const T *g, int64_t count,
                                const vd_hyper *hyper, T shrinkage, T power, bool is_root)
{
    T *var = state[0], *accum = state[1], *linear = state[2];
    const T lr = H(0), scale = hyper->option ? lr : 1, divisor = hyper->option ? 1 : lr;
    const T l1 = H(1) * scale, l2 = 2 * H(2) * scale;
    for (int64_t i = 0; i < count; i++) {
        T sum = accum[i] + g[i] * g[i];
        T before = is_root ? sqrt(accum[i]) : pow(accum[i], -power);
        T after = is_root ? sqrt(sum) : pow(sum, -power);
        T z = linear[i] +=
            (g[i] + 2 * shrinkage * var[i]) * scale - (after - before) / divisor * var[i];
        var[i] = fabs(z) > l1 ? (copysign(l1, z) - z) / (after / divisor + l2) : 0;
        accum[i] = sum;
    }
}

VD_INLINE void TYPED(ftrl_with)(void *const *state, const T *g, int64_t count,
                                const vd_hyper *hyper, T shrinkage, T power)
{
    if (power == (T)-0.5)
        TYPED(ftrl_body)(state, g, count, hyper, shrinkage, power, true);
    else
        TYPED(ftrl_body)(state, g, count, hyper, shrinkage, power, false);
}

VECTORIZED_LOOP(ftrl)
{
    TYPED(ftrl_with)(state, gradient, count, hyper, 0, H(3));
}

VECTORIZED_LOOP(ftrl_v2)
{
    TYPED(ftrl_with)(state, gradient, count, hyper, H(3), H(4));
}

/* The rate depends on whether a gradient's sign is that of its running mean. */
VD_INLINE void TYPED(sign_with)(void *const *state, const T *g, int64_t count, T beta, T against,
                                T neither, T along)
{
    T *var = state[0], *m = state[1];
    for (int64_t i = 0; i < count; i++) {
        T mean = m[i] = m[i] * beta + g[i] * (1 - beta);
        T rate = (g[i] > 0) == (mean > 0) ? along : against;
        var[i] -= (mean == 0 ? neither : rate) * g[i];
    }
}

VECTORIZED_LOOP(add_sign)
{
    const T lr = H(0), alpha = H(1), decay = H(2), beta = H(3);
    const T against = lr * (alpha - decay), along = lr * (alpha + decay);
    TYPED(sign_with)(state, gradient, count, beta, against, lr * alpha, along);
}

VECTORIZED_LOOP(power_sign)
{
    const T lr = H(0), exponent = H(1) * H(2), beta = H(3);
    TYPED(sign_with)(state, gradient, count, beta, lr * exp(-exponent), lr, lr * exp(exponent));
}
