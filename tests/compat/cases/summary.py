"""Summaries, compared as messages and with their images decoded."""

import struct
import zlib

import numpy as np
from draw import NUMBERS
from harness import case, ops, tf


def unfilter(kind, left, up, corner):
    guess = left + up - corner
    nearest = min((left, up, corner), key=lambda value: abs(guess - value))
    return (0, left, up, (left + up) // 2, nearest)[kind]


def decode_png(file, channels):
    """The signature and header, and the pixels."""
    chunks, at = {}, 8
    while at < len(file):
        (size,) = struct.unpack_from(">I", file, at)
        body = file[at + 4 : at + 8 + size]
        assert struct.unpack_from(">I", file, at + 8 + size) == (zlib.crc32(body),)
        chunks[body[:4]] = chunks.get(body[:4], b"") + body[4:]
        at += size + 12
    assert chunks[b"IEND"] == b""
    (height,) = struct.unpack_from(">I", chunks[b"IHDR"], 4)
    lines = np.frombuffer(zlib.decompress(chunks[b"IDAT"]), np.uint8).reshape(height, -1).tolist()
    rows = [[0] * (channels + len(lines[0]))]
    for kind, *line in lines:
        above, row = rows[-1], [0] * channels
        for i, byte in enumerate(line):
            row.append((byte + unfilter(kind, row[i], above[i + channels], above[i])) % 256)
        rows.append(row)
    return file[:8] + chunks[b"IHDR"], [value for row in rows[1:] for value in row]


def parse(serialized):
    summary, pixels = tf.Summary.FromString(serialized), []
    for image in (value.image for value in summary.value if value.HasField("image")):
        image.encoded_image_string, more = decode_png(image.encoded_image_string, image.colorspace)
        pixels += more
    return summary, pixels


def same_summary(ours, stock):
    (our_summary, our_pixels), (stock_summary, stock_pixels) = parse(ours), parse(stock)
    assert our_summary == stock_summary
    # Scaled floats are truncated, so their last bit can move a pixel by one.
    np.testing.assert_allclose(our_pixels, stock_pixels, atol=1)


@case("ScalarSummary", compare=same_summary)
def scalar(g):
    shape = g.shape(0, 2)
    tags = g.feed(np.arange(int(np.prod(shape))).astype(bytes).reshape(shape), tf.string)
    return ops.ScalarSummary(tags=tags, values=g.tensor(shape, g.dtype((*NUMBERS, tf.float16))))


@case("HistogramSummary", compare=same_summary, seeds=12)
def histogram(g):
    if g.seed == 0:
        values = g.feed(np.array([0, 1e-13, -1e-12, 1e-12, 1e20, -1e30, 1e300]))
    else:
        values = g.tensor(dtype=g.dtype(NUMBERS), special=g.chance(0.2))
    return ops.HistogramSummary(tag=g.feed("weights"), values=values)


@case("TensorSummaryV2", compare=same_summary)
def tensor(g):
    metadata = tf.SummaryMetadata(display_name="x", data_class=g.int(0, 2))
    return ops.TensorSummaryV2(
        tag=g.feed("x", mutate=False),
        tensor=g.tensor(dtype=g.dtype()),
        serialized_summary_metadata=g.feed(metadata.SerializeToString()),
    )


@case("MergeSummary", compare=same_summary, seeds=12, mutate=False)
def merge(g):
    def part():
        value = tf.Summary.Value(tag=g.choice(["", *"abcdefghijkl"]), simple_value=g.int(0, 9))
        return b"\xff" if g.chance(0.05) else tf.Summary(value=[value]).SerializeToString()

    parts = [np.array([part() for _ in range(g.int(0, 2))], object) for _ in range(g.int(1, 3))]
    return ops.MergeSummary(inputs=[g.feed(p, tf.string) for p in parts])


@case("ImageSummary", compare=same_summary, seeds=16)
def image(g):
    dtype = g.dtype([tf.float32, tf.uint8, tf.float64, tf.float16])
    shape = [*g.shape(3, 3), g.choice([1, 3, 4])]
    low = 0 if dtype == tf.uint8 else g.choice([0, -3])
    images = g.tensor(shape, dtype, low=low, high=200, special=g.chance())
    color = {"bad_color": tf.make_tensor_proto([1, 2, 3], tf.uint8)} if g.chance(0.3) else {}
    return ops.ImageSummary(tag=g.feed("x"), tensor=images, max_images=g.int(1, 3), **color)
