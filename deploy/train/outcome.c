#include "deploy/train/outcome.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "common/memory.h"

#define PACKED "[IIIfofssII]"

json_t *vd_outcome_pack(const vd_outcome *outcome)
{
    return json_pack(PACKED, outcome->steps, outcome->batches, outcome->late_batches,
                     outcome->late_loss, vd_scores_pack(&outcome->scores), outcome->seconds,
                     outcome->initial_digest, outcome->final_digest, outcome->lost,
                     outcome->history);
}

bool vd_outcome_unpack(json_t *packed, vd_outcome *outcome)
{
    const char *initial, *final;
    json_t *scores;
    *outcome = (vd_outcome){.workers = 1};
    if (json_unpack(packed, PACKED, &outcome->steps, &outcome->batches, &outcome->late_batches,
                    &outcome->late_loss, &scores, &outcome->seconds, &initial, &final,
                    &outcome->lost, &outcome->history) ||
        !vd_scores_unpack(scores, &outcome->scores))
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
    total->late_batches += worker->late_batches;
    total->late_loss += worker->late_loss;
    vd_scores_add(&total->scores, &worker->scores);
    total->seconds = VD_MAX(total->seconds, worker->seconds);
    total->disagree |= strcmp(total->initial_digest, worker->initial_digest) != 0 ||
                       (total->history == worker->history &&
                        strcmp(total->final_digest, worker->final_digest) != 0);
    total->lost = VD_MAX(total->lost, worker->lost);
}

void vd_outcome_print(const vd_outcome *outcome, int workers, uint64_t seed, bool as_json)
{
    double loss = outcome->late_batches ? outcome->late_loss / (double)outcome->late_batches : NAN;
    bool is_whole = outcome->workers == workers;
    if (as_json) {
        json_t *object = json_pack(
            "{s:I,s:o*,s:s,s:s,s:o*,s:f,s:I,s:I}", "steps", outcome->steps, "loss", json_real(loss),
            "initial_digest", outcome->initial_digest, "final_digest", outcome->final_digest,
            "replicas_agree", is_whole ? json_boolean(!outcome->disagree) : NULL,
            "training_seconds", round(outcome->seconds * 1000) / 1000, "batches", outcome->batches,
            "seed", (json_int_t)seed);
        json_object_set_new(object, "restarts", json_integer(outcome->restarts));
        json_object_set_new(object, "lost_updates", json_integer(outcome->lost));
        vd_scores_set_keys(&outcome->scores, object);
        json_dumpf(object, stdout, JSON_REAL_PRECISION(8));
        json_decref(object);
        putchar('\n');
        return;
    }
    printf("Trained %lld steps in %.1f s with seed %" PRIu64 ".\n", outcome->steps,
           outcome->seconds, seed);
    if (outcome->late_batches)
        printf("Training loss   %.4f\n", loss);
    vd_scores_print(&outcome->scores);
    printf("Initial digest  %s\nFinal digest    %s\n", outcome->initial_digest,
           outcome->final_digest);
    if (outcome->restarts)
        printf("Restarts        %d\n", outcome->restarts);
    if (outcome->lost)
        printf("Lost updates    %lld\n", outcome->lost);
    if (is_whole)
        printf("Replicas agree  %s\n", outcome->disagree ? "NO" : "yes");
}
