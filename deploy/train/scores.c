#include "deploy/train/scores.h"

#include <math.h>

void vd_scores_add(vd_scores *total, const vd_scores *share)
{
    total->scored += share->scored;
    total->correct += share->correct;
    total->loss += share->loss;
    if (share->has_auc) {
        total->has_auc = true;
        total->auc = share->auc;
    }
}

/* JSON has no infinity or NaN, so such a loss travels as null. */
json_t *vd_scores_pack(const vd_scores *scores)
{
    return json_pack("[IIo?bf]", scores->scored, scores->correct, json_real(scores->loss),
                     scores->has_auc, scores->auc);
}

bool vd_scores_unpack(json_t *packed, vd_scores *scores)
{
    json_t *loss;
    int has_auc;
    if (json_unpack(packed, "[IIobf]", &scores->scored, &scores->correct, &loss, &has_auc,
                    &scores->auc))
        return false;
    scores->loss = json_is_real(loss) ? json_real_value(loss) : NAN;
    scores->has_auc = has_auc;
    return true;
}

void vd_scores_set_keys(const vd_scores *scores, json_t *result)
{
    if (!scores->scored)
        return;
    double count = (double)scores->scored;
    json_object_set_new(result, "test_accuracy", json_real((double)scores->correct / count));
    if (scores->has_auc)
        json_object_set_new(result, "test_auc", json_real(scores->auc));
    json_object_set_new(result, "test_loss", json_real(scores->loss / count));
}

void vd_scores_print(const vd_scores *scores)
{
    if (!scores->scored)
        return;
    double count = (double)scores->scored;
    printf("Test loss       %.4f\n", scores->loss / count);
    printf("Test accuracy   %.2f%% (%lld of %lld)\n", 100 * (double)scores->correct / count,
           scores->correct, scores->scored);
    if (scores->has_auc)
        printf("Test AUC        %.4f\n", scores->auc);
}
