#include "deploy/tabular/dialect.h"

void vd_dialect_flag_rows(vd_dialect *dialect, vd_flag *rows)
{
    rows[0] = (vd_flag){"header", NULL, "auto|yes|no", "Whether a row names the columns",
                        .choice = &dialect->header};
    rows[1] = (vd_flag){"separator", NULL, "auto|tab|semicolon|comma|bar", "What is between fields",
                        .choice = &dialect->separator};
    rows[2] = (vd_flag){"decimal", NULL, "auto|point|comma", "The decimal mark",
                        .choice = &dialect->decimal};
}
