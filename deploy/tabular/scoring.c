#include "deploy/tabular/scoring.h"

#include <math.h>

#include "common/memory.h"

/* Examples are ranked by a histogram of their log-odds. Those that share a bin count as tied. */
enum { MOST_BINS = 1 << 16, ALL_BINS = 1 << 20 };

typedef struct {
    int64_t inside, outside; /* The class. */
} bin;

struct vd_scorer {
    int classes, bins;
    bin *histograms;
    vd_scores scores;
};

int vd_likeliest(const float *logits, int classes)
{
    int best = 0;
    for (int i = 1; i < classes; i++)
        best = logits[i] > logits[best] ? i : best;
    return best;
}

double vd_log_total(const float *logits, int classes)
{
    double highest = logits[vd_likeliest(logits, classes)], sum = 0;
    for (int i = 0; i < classes; i++)
        sum += exp(logits[i] - highest);
    return highest + log(sum);
}

vd_scorer *vd_scorer_new(int classes)
{
    vd_scorer *scorer = VD_NEW(vd_scorer);
    scorer->classes = classes;
    scorer->bins = VD_MIN(MOST_BINS, ALL_BINS / classes);
    scorer->histograms = vd_alloc((size_t)classes * (size_t)scorer->bins, sizeof(bin));
    return scorer;
}

void vd_scorer_free(vd_scorer *scorer)
{
    free(scorer->histograms);
    free(scorer);
}

static bin *histogram_of(const vd_scorer *scorer, int class)
{
    return scorer->histograms + (size_t) class * (size_t)scorer->bins;
}

static int bin_of(const vd_scorer *scorer, double log_probability)
{
    double log_odds = log_probability - log(-expm1(log_probability));
    double place = (1 + log_odds / (1 + fabs(log_odds))) / 2 * scorer->bins;
    return place >= 0 && place < scorer->bins ? (int)place : scorer->bins - 1; /* Certainty: NaN. */
}

void vd_scorer_add(vd_scorer *scorer, const float *logits, int class)
{
    double total = vd_log_total(logits, scorer->classes);
    scorer->scores.scored++;
    scorer->scores.correct += vd_likeliest(logits, scorer->classes) == class;
    scorer->scores.loss += total - logits[class];
    for (int i = 0; i < scorer->classes; i++) {
        bin *counts = histogram_of(scorer, i) + bin_of(scorer, logits[i] - total);
        counts->inside += i == class;
        counts->outside += i != class;
    }
}

vd_scores vd_scorer_result(const vd_scorer *scorer)
{
    double sum = 0;
    int ranked = 0;
    for (int i = 0; i < scorer->classes; i++) {
        const bin *bins = histogram_of(scorer, i);
        double inside = 0, outside = 0, ordered_pairs = 0;
        for (const bin *b = bins; b < bins + scorer->bins; b++) {
            ordered_pairs += (double)b->inside * (outside + (double)b->outside / 2);
            inside += (double)b->inside;
            outside += (double)b->outside;
        }
        if (inside > 0 && outside > 0) {
            sum += ordered_pairs / (inside * outside);
            ranked++;
        }
    }
    vd_scores scores = scorer->scores;
    scores.has_auc = ranked;
    scores.auc = ranked ? sum / ranked : 0;
    return scores;
}
