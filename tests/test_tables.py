import numpy as np
import pandas as pd
import pytest

import daskmiml as dm

PLAIN = "bag_id,labels,a,b\n007,sea|sunset,1,2.5\n7,,3,4\n007,sea|sunset,5,6\nx,sea,7,8\n"


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_the_plain_table(tmp_path, ending):
    (tmp_path / "a.csv").write_text(PLAIN)
    pd.read_csv(tmp_path / "a.csv", dtype={"bag_id": str}).to_parquet(tmp_path / "a.parquet")
    bags = dm.read(tmp_path / f"a.{ending}")
    assert (bags.ids.tolist(), bags.instance_ids.tolist()) == (["007", "7", "x"], [0, 2, 1, 3])
    assert (bags.label_names, bags.feature_names) == (["sea", "sunset"], ["a", "b"])
    np.testing.assert_array_equal(bags.instances, [[1, 2.5], [5, 6], [3, 4], [7, 8]])
    np.testing.assert_array_equal(bags.labels, [[1, 1], [np.nan, np.nan], [1, 0]])
