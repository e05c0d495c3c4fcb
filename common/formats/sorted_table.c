/* An entry is three varints (key bytes shared with the entry before, new key bytes, value bytes)
 * and then those bytes. A block is its entries, the 32-bit offsets of those that share nothing,
 * and their count. After it come a compression byte and the checksum of all that. Numbers are
 * little-endian, as is every processor that varden runs on. */
#include "common/formats/sorted_table.h"

#include <string.h>
#include <unistd.h>

#include "common/formats/checksum.h"
#include "common/wire/rope.h"
#include "common/wire/varint.h"

enum { BLOCK_BYTES = 256 << 10, RESTART_INTERVAL = 16, TRAILER = 5, HANDLES = 40, FOOTER = 48 };

static const uint8_t magic[FOOTER - HANDLES] = {0x57, 0xfb, 0x80, 0x8b, 0x24, 0x75, 0x47, 0xdb};

int vd_bytes_compare(vd_bytes a, vd_bytes b)
{
    size_t common = VD_MIN(a.len, b.len);
    int order = common ? memcmp(a.data, b.data, common) : 0;
    return order ? order : (a.len > b.len) - (a.len < b.len);
}

/* Writing */

typedef struct {
    vd_rope bytes;
    VD_VEC(uint32_t) restarts;
    vd_bytes last_key;
    size_t entries;
} block_builder;

/* The caller appends the value. */
static void begin_entry(block_builder *block, size_t interval, vd_bytes key, size_t value_size)
{
    size_t shared = 0;
    if (block->entries++ % interval == 0)
        VD_PUSH(&block->restarts, (uint32_t)block->bytes.size);
    else
        while (shared < VD_MIN(key.len, block->last_key.len) &&
               key.data[shared] == block->last_key.data[shared])
            shared++;
    vd_rope_append_varint(&block->bytes, shared);
    vd_rope_append_varint(&block->bytes, key.len - shared);
    vd_rope_append_varint(&block->bytes, value_size);
    vd_rope_append(&block->bytes, key.data + shared, key.len - shared);
    block->last_key = key;
}

/* Empties the builder. Puts the block's offset and size at `handle`, and returns their length. */
static size_t write_block(vd_draft *file, block_builder *block, uint8_t *handle)
{
    if (block->entries == 0)
        VD_PUSH(&block->restarts, 0);
    uint32_t count = (uint32_t)block->restarts.count, crc = 0;
    vd_rope_append(&block->bytes, block->restarts.items, count * sizeof count);
    vd_rope_append(&block->bytes, &count, sizeof count);
    size_t length = vd_varint_put(handle, file->size);
    length += vd_varint_put(handle + length, block->bytes.size);
    vd_rope_append(&block->bytes, "", 1);
    for (size_t i = 0; i < block->bytes.pieces.count; i++) {
        const vd_piece *piece = &block->bytes.pieces.items[i];
        crc = vd_crc32c(crc, piece->data, piece->size);
        vd_draft_write(file, piece->data, piece->size);
    }
    crc = vd_crc_mask(crc);
    vd_draft_write(file, &crc, sizeof crc);
    vd_rope_clear(&block->bytes);
    free(block->restarts.items);
    *block = (block_builder){0};
    return length;
}

void vd_table_write(vd_draft *file, const vd_table_row *rows, size_t count)
{
    block_builder data = {0}, index = {0};
    for (size_t i = 0; i < count; i++) {
        begin_entry(&data, RESTART_INTERVAL, rows[i].key,
                    protobuf_c_message_get_packed_size(rows[i].message));
        vd_rope_append_message(&data.bytes, rows[i].message);
        if (data.bytes.size >= BLOCK_BYTES || i + 1 == count) {
            uint8_t handle[2 * VD_MAX_VARINT];
            size_t length = write_block(file, &data, handle);
            begin_entry(&index, 1, rows[i].key, length);
            vd_rope_append(&index.bytes, handle, length);
        }
    }
    uint8_t footer[FOOTER] = {0};
    size_t length = write_block(file, &(block_builder){0}, footer);
    write_block(file, &index, footer + length);
    memcpy(footer + HANDLES, magic, sizeof magic);
    vd_draft_write(file, footer, sizeof footer);
}

/* Reading */

typedef struct {
    vd_input_file file;
    vd_arena *arena;
    vd_table_visitor *visit;
    void *context;
    /* Blocks that overlap, or keys that share without end, could make a small file cost any amount
     * of time and memory. */
    uint64_t budget;
    vd_bytes last_key;
} table_reader;

static vd_code damaged(const table_reader *table, const char *why, vd_error *err)
{
    return vd_file_damaged(err, table->file.path, why);
}

static vd_code spend(table_reader *table, uint64_t bytes, vd_error *err)
{
    if (bytes > table->budget)
        return damaged(table, "it unfolds to far more than its size", err);
    table->budget -= bytes;
    return VD_OK;
}

static vd_code read_entries(table_reader *table, const uint8_t *at, const uint8_t *end,
                            vd_table_visitor *visit, vd_error *err)
{
    for (vd_bytes key = {0}; at < end;) {
        uint64_t shared, fresh, size;
        if (!vd_varint_get(&at, end, &shared) || !vd_varint_get(&at, end, &fresh) ||
            !vd_varint_get(&at, end, &size) || shared > key.len || fresh > (size_t)(end - at) ||
            size > (size_t)(end - at) - fresh)
            return damaged(table, "an entry does not fit its block", err);
        VD_TRY(spend(table, shared, err));
        uint8_t *bytes = vd_arena_grow(table->arena, key.data, shared, shared + fresh + 1, 1);
        memcpy(bytes + shared, at, fresh);
        key = (vd_bytes){shared + fresh, bytes};
        VD_TRY(visit(table, key, (vd_bytes){size, (uint8_t *)at + fresh}, err));
        at += fresh + size;
    }
    return VD_OK;
}

static vd_code parse_block(table_reader *table, const uint8_t *bytes, size_t size,
                           vd_table_visitor *visit, vd_error *err)
{
    uint32_t crc, restarts;
    memcpy(&crc, bytes + size + 1, sizeof crc);
    if (crc != vd_crc_mask(vd_crc32c(0, bytes, size + 1)))
        return damaged(table, "block checksum mismatch", err);
    if (bytes[size] != 0)
        return damaged(table, "a block is marked as compressed", err);
    memcpy(&restarts, bytes + size - sizeof restarts, sizeof restarts);
    if (restarts >= size / sizeof restarts)
        return damaged(table, "a block has too many restart points", err);
    return read_entries(table, bytes, bytes + size - sizeof restarts * ((size_t)restarts + 1),
                        visit, err);
}

/* Reads the block whose offset and size are at *at, and advances that. */
static vd_code read_block(table_reader *table, const uint8_t **at, const uint8_t *end,
                          vd_table_visitor *visit, vd_error *err)
{
    uint64_t offset, size;
    if (!vd_varint_get(at, end, &offset) || !vd_varint_get(at, end, &size) ||
        size < sizeof(uint32_t) || size > table->file.size)
        return damaged(table, "a block's position is invalid", err);
    VD_TRY(vd_input_file_check(&table->file, offset, size + TRAILER, err));
    VD_TRY(spend(table, size, err));
    uint8_t *bytes = malloc(size + TRAILER);
    if (!bytes)
        return vd_fail(err, VD_RESOURCE_EXHAUSTED, "There is no memory to read %s",
                       table->file.path);
    vd_code rc = vd_input_file_read(&table->file, offset, bytes, size + TRAILER, err);
    if (rc == VD_OK)
        rc = parse_block(table, bytes, size, visit, err);
    free(bytes);
    return rc;
}

static vd_code visit_data(void *context, vd_bytes key, vd_bytes value, vd_error *err)
{
    table_reader *table = context;
    if (table->last_key.data && vd_bytes_compare(table->last_key, key) >= 0)
        return damaged(table, "its keys are out of order", err);
    table->last_key = key;
    return table->visit(table->context, key, value, err);
}

static vd_code visit_index(void *context, vd_bytes key, vd_bytes value, vd_error *err)
{
    (void)key;
    const uint8_t *at = value.data;
    return read_block(context, &at, at + value.len, visit_data, err);
}

static vd_code visit_metaindex(void *context, vd_bytes key, vd_bytes value, vd_error *err)
{
    (void)key;
    (void)value;
    return damaged(context, "its metaindex is not empty", err);
}

static vd_code read_table(table_reader *table, vd_error *err)
{
    uint8_t footer[FOOTER];
    VD_TRY(vd_input_file_check(&table->file, 0, FOOTER, err));
    VD_TRY(vd_input_file_read(&table->file, table->file.size - FOOTER, footer, FOOTER, err));
    if (memcmp(footer + HANDLES, magic, sizeof magic) != 0)
        return damaged(table, "it is truncated, or not an sstable (bad magic number)", err);
    const uint8_t *at = footer, *end = footer + HANDLES;
    VD_TRY(read_block(table, &at, end, visit_metaindex, err));
    VD_TRY(read_block(table, &at, end, visit_index, err));
    /* No checksum covers the footer. A last byte of zero would be a number run into the padding. */
    bool padded = at[-1] != 0;
    while (at < end)
        padded &= *at++ == 0;
    return padded ? VD_OK : damaged(table, "its footer is invalid", err);
}

vd_code vd_table_read(const char *path, vd_arena *arena, vd_table_visitor *visit, void *context,
                      vd_error *err)
{
    table_reader table = {.arena = arena, .visit = visit, .context = context};
    VD_TRY(vd_input_file_open(path, &table.file, err));
    table.budget = 2 * RESTART_INTERVAL * table.file.size + BLOCK_BYTES;
    vd_code rc = read_table(&table, err);
    close(table.file.fd);
    return rc;
}
