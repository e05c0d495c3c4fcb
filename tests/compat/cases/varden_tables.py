"""Embedding tables, which stock TensorFlow does not have."""

from harness import covered_by

covered_by(
    "tests/cluster/api_tables_test.c",
    "VardenTable",
    "VardenTableWhole",
    "VardenTableInitialize",
    "VardenTableIsInitialized",
    "VardenTableLookup",
    "VardenTableApply",
    "VardenTableSize",
    "VardenTableDigest",
    "VardenTableSplit",
    "VardenTablePool",
    "VardenTablePoolGrad",
)
