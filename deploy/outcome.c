#include "deploy/outcome.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "common/memory.h"

#define PACKED "[IIIIfss]"

json_t *vd_outcome_pack(const vd_outcome *outcome)
{
    return json_pack(PACKED, outcome->steps, outcome->batches, outcome->correct, outcome->scored,
                     outcome->seconds, outcome->initial_digest, outcome->final_digest);
}

bool vd_outcome_unpack(json_t *packed, vd_outcome *outcome)
{
    const char *initial, *final;
    *outcome = (vd_outcome){.workers = 1};
    if (json_unpack(packed, PACKED, &outcome->steps, &outcome->batches, &outcome->correct,
                    &outcome->scored, &outcome->seconds, &initial, &final))
        return false;
    snprintf(outcome->initial_digest, sizeof outcome->initial_digest, "%s", initial);
    snprintf(outcome->final_digest, sizeof outcome->final_digest, "%s", final);
    return true;
}

void vd_outcome_add(vd_outcome *total, const vd_outcome *worker)
{
    if (!total->workers) {
        *total = *worker;
        return;
    }
    total->workers += worker->workers;
    total->batches += worker->batches;
    total->correct += worker->correct;
    total->scored += worker->scored;
    total->seconds = VD_MAX(total->seconds, worker->seconds);
    total->disagree |= strcmp(total->initial_digest, worker->initial_digest) != 0 ||
                       strcmp(total->final_digest, worker->final_digest) != 0;
}

void vd_outcome_print(const vd_outcome *outcome, int workers, uint64_t seed, bool as_json)
{
    double accuracy = (double)outcome->correct / (double)outcome->scored;
    bool is_whole = outcome->workers == workers;
    if (as_json) {
        json_t *object =
            json_pack("{s:I,s:f,s:s,s:s,s:o*,s:f,s:I,s:I}", "steps", outcome->steps,
                      "test_accuracy", accuracy, "initial_digest", outcome->initial_digest,
                      "final_digest", outcome->final_digest, "replicas_agree",
                      is_whole ? json_boolean(!outcome->disagree) : NULL, "training_seconds",
                      round(outcome->seconds * 1000) / 1000, "batches", outcome->batches, "seed",
                      (json_int_t)seed);
        json_dumpf(object, stdout, JSON_REAL_PRECISION(8));
        json_decref(object);
        putchar('\n');
        return;
    }
    printf("Trained %lld steps in %.1f s with seed %" PRIu64 ".\n", outcome->steps,
           outcome->seconds, seed);
    printf("Test accuracy   %.2f%% (%lld of %lld)\n", 100 * accuracy, outcome->correct,
           outcome->scored);
    printf("Initial digest  %s\nFinal digest    %s\n", outcome->initial_digest,
           outcome->final_digest);
    if (is_whole)
        printf("Replicas agree  %s\n", outcome->disagree ? "NO" : "yes");
}
