#include "common/formats/events.h"

#include <inttypes.h>
#include <unistd.h>

#include "common/date.h"
#include "common/formats/checksum.h"
#include "common/formats/files.h"
#include "proto/tensorflow/event.pb-c.h"

struct vd_events {
    char *path;
    FILE *stream;
};

static bool write_checked(FILE *stream, const void *data, size_t size)
{
    uint32_t crc = vd_crc_mask(vd_crc32c(0, data, size));
    return fwrite(data, size, 1, stream) == 1 && fwrite(&crc, sizeof crc, 1, stream) == 1;
}

/* As one TFRecord. */
static vd_code write_event(vd_events *events, Tensorflow__Event *event, vd_error *err)
{
    event->wall_time = (double)vd_date() / VD_SECOND;
    uint64_t size = tensorflow__event__get_packed_size(event);
    uint8_t *packed = vd_alloc(size, 1);
    tensorflow__event__pack(event, packed);
    vd_code rc = write_checked(events->stream, &size, sizeof size) &&
                         write_checked(events->stream, packed, size) && !fflush(events->stream)
                     ? VD_OK
                     : vd_file_error(err, "write", events->path);
    free(packed);
    return rc;
}

vd_code vd_events_open(const char *folder, vd_events **out, vd_error *err)
{
    VD_TRY(vd_make_folder(folder, err));
    vd_time date = vd_date();
    vd_events *events = VD_NEW(vd_events);
    events->path = vd_format("%s/events.out.tfevents.%010" PRId64 ".%09" PRId64 ".varden.%d",
                             folder, date / VD_SECOND, date % VD_SECOND, (int)getpid());
    events->stream = fopen(events->path, "wxe");
    Tensorflow__Event first = TENSORFLOW__EVENT__INIT;
    first.what_case = TENSORFLOW__EVENT__WHAT_FILE_VERSION;
    first.file_version = "brain.Event:2";
    vd_code rc = events->stream ? write_event(events, &first, err)
                                : vd_file_error(err, "create", events->path);
    if (rc == VD_OK)
        *out = events;
    else
        vd_events_close(events);
    return rc;
}

void vd_events_close(vd_events *events)
{
    if (!events)
        return;
    if (events->stream)
        fclose(events->stream);
    free(events->path);
    free(events);
}

vd_code vd_events_scalar(vd_events *events, const char *tag, int64_t step, double value,
                         vd_error *err)
{
    Tensorflow__Summary__Value scalar = TENSORFLOW__SUMMARY__VALUE__INIT, *values = &scalar;
    scalar.tag = (char *)tag;
    scalar.value_case = TENSORFLOW__SUMMARY__VALUE__VALUE_SIMPLE_VALUE;
    scalar.simple_value = (float)value;
    Tensorflow__Summary summary = TENSORFLOW__SUMMARY__INIT;
    summary.n_value = 1;
    summary.value = &values;
    Tensorflow__Event event = TENSORFLOW__EVENT__INIT;
    event.step = step;
    event.what_case = TENSORFLOW__EVENT__WHAT_SUMMARY;
    event.summary = &summary;
    return write_event(events, &event, err);
}

vd_code vd_events_start_at(vd_events *events, int64_t step, vd_error *err)
{
    Tensorflow__SessionLog log = TENSORFLOW__SESSION_LOG__INIT;
    log.status = TENSORFLOW__SESSION_LOG__SESSION_STATUS__START;
    Tensorflow__Event event = TENSORFLOW__EVENT__INIT;
    event.step = step;
    event.what_case = TENSORFLOW__EVENT__WHAT_SESSION_LOG;
    event.session_log = &log;
    return write_event(events, &event, err);
}
