"""The kernel cache is keyed by tsdb's source, so a frozen app must carry that source."""

from pathlib import Path

module_collection_mode = "pyz+py"
datas = [(str(Path(__file__).parents[2] / "store" / "lock_hooks.ll"), "tsdb/store")]
