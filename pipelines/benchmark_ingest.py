"""Ingest beside its floor, pyarrow's read plus a plain zarr write; ARFF beside SciPy; and memory by file size.

python pipelines/benchmark_ingest.py
"""

import multiprocessing
import shutil
import tempfile
import timeit
from pathlib import Path

import dask
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import scipy.io.arff
import zarr

import daskmiml as dm

ROWS, FEATURES, BAG_SIZE = 200_000, 128, 10


def make_table(first_row=0, shuffled=False):
    rng = np.random.default_rng(first_row)
    bags = (first_row + np.arange(ROWS)) // BAG_SIZE
    bags = rng.permutation(bags) if shuffled else bags
    features = {f"f{j}": rng.standard_normal(ROWS, np.float32) for j in range(FEATURES)}
    return pa.table(
        {"bag_id": np.char.add("b", bags.astype(str)), "labels": np.array(["a|b", "c", ""])[bags % 3], **features}
    )


def best_time(work, out):
    return min(timeit.repeat(work, lambda: shutil.rmtree(out, ignore_errors=True), number=1, repeat=3))


def floor(path, out):
    table = pyarrow.csv.read_csv(path) if path.suffix == ".csv" else pyarrow.parquet.read_table(path)
    values = np.concatenate(
        [batch.to_tensor().to_numpy() for batch in table.drop_columns(["bag_id", "labels"]).to_batches()]
    )
    zarr.create_array(out, data=values, chunks=(8192, FEATURES))


def peak_megabytes(path, out):
    dm.ingest(path, out, overwrite=True)
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1000


def main(folder):
    out = folder / "out.zarr"
    for ending, write in {"parquet": pyarrow.parquet.write_table, "csv": pyarrow.csv.write_csv}.items():
        for order in ("adjacent", "shuffled"):
            write(make_table(shuffled=order == "shuffled"), path := folder / f"table.{ending}")
            ours, theirs = (
                best_time(lambda p=path: dm.ingest(p, out), out),
                best_time(lambda p=path: floor(p, out), out),
            )
            print(f"{ending}, {order}: {ours:.2f} s, floor {theirs:.2f} s: {ours / theirs:.2f} times", flush=True)

    pyarrow.parquet.write_to_dataset(
        make_table(), folder / "parts", max_rows_per_file=ROWS // 8, row_group_size=ROWS // 8
    )
    with dask.config.set(num_workers=1):
        alone = best_time(lambda: dm.ingest(folder / "parts", out), out)
    print(
        f"parquet folder: {best_time(lambda: dm.ingest(folder / 'parts', out), out):.2f} s, on one thread {alone:.2f} s"
    )

    rows = np.random.default_rng(0).normal(size=(20_000, 100)).round(6)
    header = "".join(f"@attribute f{j} numeric\n" for j in range(100))
    body = "".join(",".join(map(str, row)) + f",{int(row[0] > 0)}\n" for row in rows.tolist())
    (path := folder / "flat.arff").write_text(f"@relation r\n{header}@attribute y {{0,1}}\n@data\n{body}")
    ours, theirs = best_time(lambda: dm.read(path), out), best_time(lambda: scipy.io.arff.loadarff(path), out)
    print(f"arff: {ours:.2f} s, SciPy {theirs:.2f} s: {theirs / ours:.1f} times as fast")

    for scale in (1, 10):
        with pyarrow.parquet.ParquetWriter(path := folder / "large.parquet", make_table().schema) as writer:
            for part in range(scale):
                writer.write_table(make_table(part * ROWS))
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(
                f"{path.stat().st_size / 1e6:,.0f} MB of parquet: peak {pool.apply(peak_megabytes, (path, out)):.0f} MB"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
