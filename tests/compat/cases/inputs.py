"""Reading files, and parsing their records."""

import gzip
from pathlib import Path

from draw import FLOATS, INTS
from harness import SURVIVE, Steps, case, each, ops, tf


def write_lines(g, path):
    lines = [g.choice([b"", b"a,b", b"c\r", b"\0x"]) for _ in range(g.int(0, 5))]
    path.write_bytes(b"\n".join(lines))
    return {"skip_header_lines": g.seed % 3}


def write_fixed(g, path):
    content, is_gzipped = g.rng.bytes(g.int(4, 14)), g.seed % 4 == 3
    path.write_bytes(gzip.compress(content) if is_gzipped else content)
    sizes = {"header_bytes": g.seed % 3, "record_bytes": 3, "hop_bytes": g.cycle([0, 2, 4])}
    return sizes | ({"encoding": "GZIP"} if is_gzipped else {"footer_bytes": g.seed % 2})


def write_records(g, path):
    compression = g.cycle(["", "GZIP"])
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for _ in range(g.int(1, 3)):
            writer.write(g.rng.bytes(g.choice([0, 5, 70000])))
    return {"compression_type": compression}


def write_whole(g, path):
    path.write_bytes(g.rng.bytes(g.int(0, 9)))
    return {}


WRITERS = {
    "TextLineReaderV2": write_lines,
    "FixedLengthRecordReaderV2": write_fixed,
    "TFRecordReaderV2": write_records,
    "WholeFileReaderV2": write_whole,
}


def without_folder(g, paths):
    return ops.Substr(input=paths, pos=len(str(g.folder)), len=99)


def handles(op, attrs, names):
    queue = tf.FIFOQueue(9, tf.string, [])
    both = {"reader_handle": op(**attrs), "queue_handle": queue.queue_ref}
    with tf.control_dependencies([queue.enqueue_many([names])]):
        return both, queue.close()


@each(*WRITERS, seeds=4, mutate=False)
def read(g, op):
    for name in "ab":
        attrs = WRITERS[g.op](g, Path(g.folder, name))
    both, fill = handles(op, attrs, ops.MatchingFiles(pattern=f"{g.folder}/*"))
    one, many = ops.ReaderReadV2(**both), ops.ReaderReadUpToV2(**both, num_records=3)
    return Steps(fill, *[(without_folder(g, keys), values) for keys, values in [one, many] * 4])


@case(
    *["ReaderReadV2", "ReaderReadUpToV2", "ReaderResetV2", "ReaderNumRecordsProducedV2"],
    *["ReaderNumWorkUnitsCompletedV2", "ReadFile", "MatchingFiles"],
    seeds=3,
    mutate=False,
)
def progress_and_damage(g):
    good, bad = Path(g.folder, "good"), Path(g.folder, "bad")
    with tf.io.TFRecordWriter(str(good)) as writer:
        writer.write(b"first")
        writer.write(b"second")
    content = good.read_bytes()
    bad.write_bytes(g.cycle([content[:5], content[:15], content.replace(b"first", b"worst")]))
    both, fill = handles(ops.TFRecordReaderV2, {}, [str(good), f"{good}?", str(good), str(bad)])
    reader = {"reader_handle": both["reader_handle"]}
    one, many = ops.ReaderReadV2(**both)[1], ops.ReaderReadUpToV2(**both, num_records=5)[1]
    counts = ops.ReaderNumRecordsProducedV2(**reader), ops.ReaderNumWorkUnitsCompletedV2(**reader)
    return Steps(
        *[fill, many, counts, one, one, ops.ReaderResetV2(**reader), counts, one],
        without_folder(
            g, ops.MatchingFiles(pattern=[f"{g.folder}/{p}" for p in ("g*", "x", "?ad")])
        ),
        ops.ReadFile(filename=str(good)),
        ops.ReadFile(filename=f"{good}?"),
    )


@case("DecodeRaw", tolerance=0)
def decode_raw(g):
    size = g.choice([0, 8, 16, 16, 9])
    records = [g.rng.bytes(size) + b"12345678" for _ in range(g.size())]
    dtype = g.dtype((*FLOATS, *INTS[:6]))
    return ops.DecodeRaw(bytes=g.feed(records, tf.string), out_type=dtype, little_endian=g.chance())


LINES = [
    *["1,2.5,a", ",,", " 1 , 2 , b ", '"1","2","a,""b"""', "1,NA,NA", '1,2,""', "", "1,2", "x,2,a"],
    *["1,2,a,4", '1,2,a"b', '1,2,"a', '1,2,"a"b"', "1,2,a\n", "3000000000,1,a", "1,2,"],
]


@case("DecodeCSV", seeds=4, mutate=False)
def decode_csv(g):
    defaults = [g.feed(g.cycle([[7], []]), tf.int32), g.feed([0.5]), g.feed(["z"])]
    how = {"use_quote_delim": g.seed != 2, "na_value": "NA"}
    if g.seed == 3:
        defaults, how = defaults[::2], {"select_cols": [0, 2]}
    records = [g.feed([line, "1,2,c"]) for line in LINES]
    return Steps(*(ops.DecodeCSV(records=r, record_defaults=defaults, **how) for r in records))


def example(g):
    made = tf.train.Example()
    features = made.features.feature
    features["label"].int64_list.value.append(g.int(-5, 5))
    features["pairs"].float_list.value.extend(g.values([2 * g.int(0, 2)]))
    if g.chance():
        features["words"].bytes_list.value.extend(g.values([g.int(0, 3)], tf.string))
    if g.chance():
        features["point"].float_list.value.extend(g.values([2]))
    return made.SerializeToString()


@case("ParseExampleV2", tolerance=0, seeds=4, mutate=SURVIVE)
def parse_example(g):
    batch = g.feed([example(g) for _ in range(g.size())], tf.string)
    fixed = tf.io.FixedLenFeature
    good = {
        "label": fixed([], tf.int64),
        "point": fixed([1, 2], tf.float32, [[7, 8]]),
        "pairs": tf.io.FixedLenSequenceFeature([2], tf.float32, True, 9.0),
        "words": tf.io.VarLenFeature(tf.string),
    }
    ragged = {"pairs": tf.io.RaggedFeature(tf.float32)}
    bad = [{"label": fixed([2], tf.int64)}, {"label": fixed([], tf.float32)}]
    results = [tf.io.parse_example(batch, f) for f in (good, *bad, {"x": good["label"]})]
    results += [tf.io.parse_example(tf.reshape(batch, [-1]), ragged)]
    results += [tf.io.parse_single_example(record, good) for record in (example(g), b"\x0a\x09")]
    return Steps(*(tf.nest.flatten(result, expand_composites=True) for result in results))
