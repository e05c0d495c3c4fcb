#include "deploy/train/progress.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/memory.h"

enum { BAR_WIDTH = 24, PLAIN_LINES = 10 };

static void draw_bar(vd_progress *progress, int64_t step, const char *text)
{
    char bar[BAR_WIDTH + 1] = {0}, line[160];
    memset(bar, '.', BAR_WIDTH);
    memset(bar, '#', (size_t)(step * BAR_WIDTH / progress->steps));
    snprintf(line, sizeof line, "[%s] %s", bar, text);

    /* A line that wraps cannot be drawn over. */
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    fprintf(stderr, "\r%.*s\033[K", window.ws_col ? window.ws_col - 1 : (int)sizeof line, line);
    progress->is_mid_line = true;
}

void vd_progress_show(vd_progress *progress, int64_t step, double loss)
{
    step = VD_MIN(step, progress->steps);
    if (step <= progress->shown_step)
        return;
    bool is_first = !progress->began;
    if (is_first) {
        progress->began = vd_now();
        progress->first_step = step;
    }
    char text[128];
    int length = snprintf(text, sizeof text, "step %" PRId64 "/%" PRId64 "  loss %.4g", step,
                          progress->steps, loss);
    if (!is_first && step < progress->steps)
        snprintf(text + length, sizeof text - (size_t)length, "  %.0f s left",
                 (double)(vd_now() - progress->began) / VD_SECOND *
                     (double)(progress->steps - step) / (double)(step - progress->first_step));

    if (isatty(STDERR_FILENO))
        draw_bar(progress, step, text);
    else if (is_first || step * PLAIN_LINES / progress->steps >
                             progress->shown_step * PLAIN_LINES / progress->steps)
        fprintf(stderr, "%s\n", text);
    progress->shown_step = step;
}

void vd_progress_end(vd_progress *progress)
{
    if (progress->is_mid_line)
        fputc('\n', stderr);
    progress->is_mid_line = false;
}
