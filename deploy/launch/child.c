#include "deploy/launch/child.h"

#include <string.h>
#include <unistd.h>

#include "common/memory.h"

/* A longer line is passed on in pieces. */
enum { READ_SIZE = 4096, MAX_LINE = 16 << 20 };

typedef struct {
    uv_pipe_t pipe;
    char *text;
    size_t length, capacity;
} reader;

struct vd_child {
    vd_child_options options;
    uv_process_t process;
    uv_pipe_t input;
    uv_write_t request;
    reader output, log;
    int open_handles;
};

static void on_closed(uv_handle_t *handle)
{
    vd_child *child = handle->data;
    if (--child->open_handles)
        return;
    free(child->output.text);
    free(child->log.text);
    free(child);
}

static void close_once(void *handle)
{
    if (!uv_is_closing(handle))
        uv_close(handle, on_closed);
}

static void close_all(vd_child *child)
{
    close_once(&child->process);
    close_once(&child->input);
    close_once(&child->output.pipe);
    close_once(&child->log.pipe);
}

static void pass_on(reader *from, const char *line, size_t length)
{
    vd_child *child = from->pipe.data;
    length -= length && line[length - 1] == '\r';
    if (from == &child->output)
        child->options.on_line(child->options.context, line, length);
    else
        fprintf(stderr, "%s%.*s\n", child->options.log_prefix, (int)length, line);
}

static void pass_on_rest(reader *from)
{
    if (from->length)
        pass_on(from, from->text, from->length);
    from->length = 0;
}

static void lend_buffer(uv_handle_t *pipe, size_t wanted, uv_buf_t *buffer)
{
    (void)wanted;
    reader *from = VD_CONTAINER(pipe, reader, pipe);
    if (from->capacity - from->length < READ_SIZE) {
        from->capacity = 2 * from->capacity + READ_SIZE;
        from->text = vd_realloc(from->text, from->capacity, 1);
    }
    *buffer = uv_buf_init(from->text + from->length, (unsigned)(from->capacity - from->length));
}

static void on_read(uv_stream_t *pipe, ssize_t size, const uv_buf_t *buffer)
{
    reader *from = VD_CONTAINER(pipe, reader, pipe);
    if (size < 0) {
        uv_read_stop(pipe);
        return;
    }
    char *line = from->text, *end = buffer->base + size;
    for (char *at = buffer->base; (at = memchr(at, '\n', (size_t)(end - at))); line = ++at)
        pass_on(from, line, (size_t)(at - line));
    from->length = (size_t)(end - line);
    memmove(from->text, line, from->length);
    if (from->length >= MAX_LINE)
        pass_on_rest(from);
}

/* Waiting for the pipe's end could take for ever: a process that the child started may hold it. */
static void drain(reader *from)
{
    uv_os_fd_t fd;
    if (uv_fileno((uv_handle_t *)&from->pipe, &fd))
        return;
    for (ssize_t size = 1; size > 0;) {
        uv_buf_t buffer;
        lend_buffer((uv_handle_t *)&from->pipe, 0, &buffer);
        size = read(fd, buffer.base, buffer.len);
        on_read((uv_stream_t *)&from->pipe, size, &buffer);
    }
    pass_on_rest(from);
}

static void on_process_end(uv_process_t *process, int64_t status, int signal)
{
    vd_child *child = process->data;
    drain(&child->log);
    drain(&child->output);
    close_all(child);
    child->options.on_end(child->options.context, (int)status, signal);
}

vd_code vd_child_start(uv_loop_t *loop, const vd_child_options *options, vd_child **out,
                       vd_error *err)
{
    vd_child *child = VD_NEW(vd_child);
    child->options = *options;
    uv_pipe_t *pipes[] = {&child->input, &child->output.pipe, &child->log.pipe};
    uv_stdio_container_t streams[VD_COUNT(pipes)];
    for (size_t i = 0; i < VD_COUNT(pipes); i++) {
        uv_pipe_init(loop, pipes[i], 0);
        pipes[i]->data = child;
        streams[i] = (uv_stdio_container_t){
            UV_CREATE_PIPE | (i == STDIN_FILENO ? UV_READABLE_PIPE : UV_WRITABLE_PIPE),
            {.stream = (uv_stream_t *)pipes[i]}};
    }
    if (!options->log_prefix)
        streams[STDERR_FILENO] = (uv_stdio_container_t){UV_INHERIT_FD, {.fd = STDERR_FILENO}};
    child->open_handles = VD_COUNT(pipes) + 1;
    child->process.data = child;
    int problem =
        uv_spawn(loop, &child->process,
                 &(uv_process_options_t){.exit_cb = on_process_end,
                                         .file = options->words[0],
                                         .args = (char **)options->words,
                                         .flags = options->is_detached ? UV_PROCESS_DETACHED : 0,
                                         .stdio_count = VD_COUNT(streams),
                                         .stdio = streams});
    if (problem) {
        close_all(child);
        return vd_fail(err, VD_UNAVAILABLE, "cannot run %s: %s", options->words[0],
                       uv_strerror(problem));
    }
    uv_read_start((uv_stream_t *)&child->output.pipe, lend_buffer, on_read);
    if (options->log_prefix)
        uv_read_start((uv_stream_t *)&child->log.pipe, lend_buffer, on_read);
    /* Only a child that has ended can refuse this, and its end reports that. */
    if (options->request)
        uv_write(&child->request, (uv_stream_t *)&child->input,
                 &(uv_buf_t){(char *)options->request, strlen(options->request)}, 1, NULL);
    *out = child;
    return VD_OK;
}

int vd_child_pid(const vd_child *child)
{
    return child->process.pid;
}

void vd_child_signal(vd_child *child, int signal)
{
    uv_process_kill(&child->process, signal);
}

void vd_child_end_input(vd_child *child, bool approves)
{
    if (approves && !uv_is_closing((uv_handle_t *)&child->input))
        uv_try_write((uv_stream_t *)&child->input, &(uv_buf_t){"\n", 1}, 1);
    close_once(&child->input);
}
