#include "common/formats/checksum.h"

#include <isa-l/crc.h>

#include "common/memory.h"

uint32_t vd_crc32c(uint32_t crc, const void *data, size_t size)
{
    for (size_t done = 0, run; done < size; done += run) {
        run = VD_MIN(size - done, (size_t)1 << 30); /* ISA-L counts in an int. */
        crc = ~crc32_iscsi((unsigned char *)data + done, (int)run, ~crc);
    }
    return crc;
}
