/* Reads a file of training examples one record at a time. One thread at a time. */
#ifndef VD_COMMON_FORMATS_RECORDS_H
#define VD_COMMON_FORMATS_RECORDS_H

#include "common/tensor.h"

typedef enum { VD_TEXT_LINES, VD_FIXED_RECORDS, VD_TF_RECORDS, VD_WHOLE_FILE } vd_record_kind;

/* No size is negative. A fixed record is not empty, and a gzipped file has no footer. */
typedef struct {
    vd_record_kind kind;
    bool is_gzipped;
    int64_t header; /* Lines of text, or bytes before fixed records. */
    int64_t size, hop, footer;
} vd_record_format;

typedef struct vd_records vd_records;

/* Copies the format and the path. vd_records_close accepts NULL. */
VD_NODISCARD vd_code vd_records_open(const vd_record_format *format, const char *path,
                                     vd_records **out, vd_error *err);
void vd_records_close(vd_records *records);

/* Replaces `record`, also on failure, which is VD_OUT_OF_RANGE after the last one. `position` is
 * the number of a line (from 1) or of a fixed record (from 0), or a TFRecord's offset. */
VD_NODISCARD vd_code vd_records_next(vd_records *records, vd_string *record, int64_t *position,
                                     vd_error *err);

#endif
