"""Varden and stock each read what they wrote here; test_checkpoints.py has them read each other."""

from draw import ANY
from harness import Steps, case, covered_by, ops, tf

covered_by("tests/cluster/save_restore_test.c", "VardenTaskName")
covered_by(
    "tests/cluster/checkpoint_parts_test.c",
    "VardenSaveTables",
    "VardenReadTables",
    "VardenInstallTables",
    "VardenAbandonSave",
)
BAD_SLICE = {("Internal", "InvalidArgument"): "a slice outside its tensor is the caller's mistake"}


def spec(shape, extents):
    return " ".join([*map(str, shape), ":".join(extents)])


def some_slice(g, shape):
    starts = [g.int(0, size - 1) for size in shape]
    extents = [f"{at},{g.int(1, size - at)}" for at, size in zip(starts, shape, strict=True)]
    return spec(shape, ["-" if g.chance(0.3) else extent for extent in extents])


def save(prefix, names, slices, tensors):
    return ops.SaveV2(prefix=prefix, tensor_names=names, shape_and_slices=slices, tensors=tensors)


def restore(prefix, names, slices, dtypes):
    return ops.RestoreV2(prefix=prefix, tensor_names=names, shape_and_slices=slices, dtypes=dtypes)


@case("SaveV2", "RestoreV2", tolerance=0, seeds=12)
def whole(g):
    prefix = f"{g.folder}/new/model"
    tensors = [g.tensor(dtype=g.cycle(ANY), mutate=False)]
    tensors += [g.tensor(dtype=g.dtype(), mutate=False) for _ in range(g.int(0, 3))]
    names = [f"layer/{9 - i}" for i in range(len(tensors))]
    slices, dtypes = [""] * len(names), [t.dtype for t in tensors]
    return Steps(
        restore(prefix, names, slices, dtypes),
        save(prefix, g.feed(names, mutate=False), g.feed(slices), tensors),
        restore(prefix, names[::-1], slices, dtypes[::-1]),
        restore(prefix, ["absent"], [""], [tf.float32]),
        restore(prefix, names[:1], [""], [tf.int16 if dtypes[0] != tf.int16 else tf.int8]),
    )


@case("SaveV2", "RestoreV2", "MergeV2Checkpoints", tolerance=0, seeds=16, mutate=False)
def sliced(g):
    shape = g.shape(1, 3, empty=False)
    axis = g.int(0, len(shape) - 1)
    shape[axis] += 1
    cut = g.int(1, shape[axis] - 1)
    dtype = g.cycle([tf.float32, tf.uint8, tf.int64, tf.bool])  # Stock cannot cut strings.
    parts, saves = [f"{g.folder}/temp/{i}" for i in range(2)], []
    for part, start, length in zip(parts, (0, cut), (cut, shape[axis] - cut), strict=True):
        extents = [f"{start},{length}" if i == axis else "-" for i in range(len(shape))]
        value = g.tensor([*shape[:axis], length, *shape[axis + 1 :]], dtype)
        saves.append(save(part, ["v"], [spec(shape, extents)], [value]))
    prefix = f"{g.folder}/model"
    wanted = ["", some_slice(g, shape), some_slice(g, shape)]
    return Steps(
        *saves,
        restore(parts[0], ["v"], [""], [dtype]),
        ops.MergeV2Checkpoints(checkpoint_prefixes=parts, destination_prefix=prefix),
        restore(prefix, ["v"] * 3, wanted, [dtype] * 3),
        restore(prefix, ["v"], [some_slice(g, [size + 1 for size in shape])], [dtype]),
    )


@case("SaveV2", "RestoreV2", tolerance=0, seeds=9, mutate=False, codes=BAD_SLICE)
def specifications(g):
    prefix = f"{g.folder}/model"
    texts = ["4 2 1,2:-", "4 2 -:-", "4 2 3,2:-", "4 2 1,2", "4 2 1,0:-", "4 x -:-", "-", "4 2 1:-"]
    text = g.feed([g.cycle([*texts, "4 2 -1,2:-"])])
    return Steps(
        save(prefix, ["v"], [""], [g.tensor([4, 2])]),
        restore(prefix, ["v"], text, [tf.float32]),
        save(f"{prefix}2", ["v"], text, [g.tensor([2, 2])]),
    )


@case("MergeV2Checkpoints", tolerance=0, mutate=False)
def merge(g):
    allow_missing, second = g.cycle([(a, n) for a in (False, True) for n in ("a", "b", None)])
    parts, prefix = [f"{g.folder}/temp/{i}" for i in range(2)], f"{g.folder}/out/model"
    saves = [
        save(p, [n], [""], [g.tensor()]) for p, n in zip(parts, ("a", second), strict=True) if n
    ]
    merged = ops.MergeV2Checkpoints(
        checkpoint_prefixes=parts,
        destination_prefix=prefix,
        delete_old_dirs=g.chance(),
        allow_missing_files=allow_missing,
    )
    return Steps(*saves, merged, restore(prefix, ["a"], [""], [tf.float32]))


@case("ShardedFilename", "ShardedFilespec")
def names(g):
    base, shards = g.tensor([], tf.string), g.feed(g.choice([0, 3, -7, 123456]))
    return [
        ops.ShardedFilename(basename=base, shard=g.tensor([], tf.int32), num_shards=shards),
        ops.ShardedFilespec(basename=base, num_shards=shards),
    ]
