import datetime
import subprocess
import sys
import zipfile

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pyarrow
import pytest
import scipy.io
from numpy.testing import assert_array_equal

from ctsid.data import files, locations
from ctsid.data.reading import read
from ctsid.data.writing import csv_text
from ctsid.errors import InputError

U, Y = np.array([1.0, 2.5, -3.0, 4.0]), np.array([0.1, np.nan, 0.3, 1 / 8])
MATRIX = np.column_stack([U, Y])
FRAME = pd.DataFrame({"note": list("abcd"), "u": U, "y": Y})


def save_mat_73(path, variables):
    """As MATLAB does: HDF5 after a text block, with arrays transposed and structs as groups."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            file[name] = np.atleast_2d(value).T
            file[name].attrs["MATLAB_class"] = np.bytes_("char" if name == "title" else "double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


def save_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)


WRITERS = {
    "vectors.mat": lambda path: scipy.io.savemat(path, {"u": U, "y": Y[:, None], "Ts": 4, "title": "x"}),
    "matrix.mat": lambda path: scipy.io.savemat(path, {"log": MATRIX, "Ts": 4}),
    "struct.mat": lambda path: scipy.io.savemat(path, {"log": {"u": U, "y": Y}}),
    "vectors73.mat": lambda path: save_mat_73(path, {"u": U, "y": Y}),
    "struct73.mat": lambda path: save_mat_73(path, {"log/u": U, "log/y": Y}),
    "matrix73.mat": lambda path: save_mat_73(path, {"log": MATRIX, "title": np.ones((2, 5), np.uint16)}),
    "vectors.npz": lambda path: np.savez(path, u=U, y=Y, other=np.array([{}], dtype=object)),
    "matrix.npz": lambda path: np.savez_compressed(path, MATRIX),
    "matrix.npy": lambda path: np.save(path, MATRIX),
    "frame.parquet": FRAME.to_parquet,
    "frame.XLSX": lambda path: FRAME.to_excel(path, engine="openpyxl", startrow=2, startcol=1),
    "dossier é #1 (50%).tsv": lambda path: FRAME.to_csv(path, sep="\t"),
}


def assert_same(data):
    [record] = data.records
    assert_array_equal(record.inputs[:, 0], U)
    assert_array_equal(record.outputs[:, 0], Y)
    assert all(array.dtype == float and array.flags.c_contiguous for array in (record.inputs, record.outputs))


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_record(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert_same(read(tmp_path / name, input="u", output="y", names="u,y" if "matrix" in name else None))


@pytest.mark.parametrize(
    "data",
    [
        FRAME,
        FRAME.convert_dtypes(),
        FRAME.set_index("u"),
        pd.DataFrame(MATRIX),
        pyarrow.table(FRAME),
        {"u": list(U), "y": np.ma.masked_equal(np.nan_to_num(Y), 0)},
        np.rec.fromarrays([Y, U], names="y,u"),
        MATRIX,
        MATRIX.T,
    ],
)
def test_data_in_memory_gives_the_same_record(data):
    assert_same(read(data, input="u", output="y", names=["u", "y"]))


def test_the_record_does_not_share_the_callers_memory():
    outputs = Y.copy()
    data = read({"u": U, "y": outputs}, input="u", output="y")
    outputs[:] = 0
    assert_same(data)


def test_a_workbook_gives_the_sheet_with_the_channels_and_its_dates(tmp_path):
    start = datetime.datetime(2024, 3, 1, 23, 59, 50)
    rows = [[start + datetime.timedelta(seconds=10 * k), k, k / 4] for k in range(3)]
    log = [["Bench 2"], [], ["when", "u", "y"], [None, "V", "m"], *rows, ["Total", 3, 0.75]]
    save_workbook(tmp_path / "book.xlsx", notes=[["gain", 2]], log=log)
    data = read(tmp_path / "book.xlsx", time="when", input="u", output="y")
    assert data.dt == 10
    assert_array_equal(data.records[0].outputs[:, 0], [0, 0.25, 0.5])


def test_a_sheet_may_have_its_channels_in_rows(tmp_path):
    save_workbook(
        tmp_path / "book.xlsx", notes=[["gain", 2]], log=[["Plate"], ["u", *U], ["y", 0.1, "NA", *Y[2:]]]
    )
    assert_same(read(tmp_path / "book.xlsx", input="u", output="y"))


@pytest.mark.parametrize("name", ["xml", "hdf5"])
def test_a_format_that_is_not_read_is_named(tmp_path, name):
    (tmp_path / f"log.{name}").write_text("[\n1,\n2,\n3\n]\n")
    with pytest.raises(InputError, match=f"{name.upper()} is not read"):
        read(tmp_path / f"log.{name}", output="y")


def test_a_workbooks_durations_pass_a_day(tmp_path):
    rows = [[datetime.timedelta(hours=hours), hours % 5] for hours in range(0, 60, 6)]
    save_workbook(tmp_path / "book.xlsx", log=[["t", "y"], *rows])
    assert read(tmp_path / "book.xlsx", time="t", output="y").dt == 6 * 3600


def test_a_far_stray_cell_is_named_before_the_sheet_is_loaded(tmp_path, monkeypatch):
    book = openpyxl.Workbook()
    for row in [["y"], [1], [2]]:
        book.active.append(row)
    book.active["Z1000000"].number_format = "0.00"
    book.save(tmp_path / "formatted.xlsx")
    assert read(tmp_path / "formatted.xlsx", output="y").rows == 2
    book.active["Z1000000"] = "x"
    book.save(tmp_path / "stray.xlsx")
    monkeypatch.setattr("python_calamine.CalamineWorkbook", None)
    with pytest.raises(InputError, match="reach to Z1000000"):
        read(tmp_path / "stray.xlsx", output="y")


def test_an_index_that_parquet_keeps_as_a_range_is_a_column(tmp_path):
    FRAME.set_index(pd.RangeIndex(5, 45, 10, name="t")).to_parquet(tmp_path / "frame.parquet")
    assert_array_equal(
        read(tmp_path / "frame.parquet", time="t", output="y").records[0].time, [5, 15, 25, 35]
    )


@pytest.mark.parametrize("name", ["sheets.xlsx", "matrices.mat", "structs.mat"])
def test_one_of_several_parts_must_be_chosen(tmp_path, name):
    path = tmp_path / name
    if name == "sheets.xlsx":
        save_workbook(path, first=[["y"], [1], [2]], second=[["y"], [3], [4]])
    elif name == "matrices.mat":
        scipy.io.savemat(path, {"first": [[0, 1], [0, 2]], "second": [[0, 3], [0, 4]]})
    else:
        scipy.io.savemat(path, {"first": {"y": [1, 2]}, "second": {"y": [3, 4]}})
    with pytest.raises(InputError, match=r"first, second.*FILE::first"):
        read(path, output="y", names="u,y")
    with pytest.raises(InputError, match="Did you mean 'second'"):
        read(f"{path}::secnod", output="y", names="u,y")
    assert_array_equal(read(f"{path}::second", output="y", names="u,y").records[0].outputs, [[3], [4]])


@pytest.mark.parametrize("suffix", [".mat", ".npz", ".npy", ".parquet", ".xlsx"])
def test_a_damaged_file_is_bad_input(tmp_path, suffix):
    path = tmp_path / f"damaged{suffix}"
    path.write_bytes(b"u,y\n1,2\n" * 40)
    with pytest.raises(InputError, match=rf"damaged or is not a \{suffix} file"):
        read(path, output="y")


def test_pickled_arrays_are_not_loaded(tmp_path):
    np.savez(tmp_path / "objects.npz", y=np.array([1.0, 2.0], dtype=object))
    with pytest.raises(InputError, match="pickle"):
        read(tmp_path / "objects.npz", output="y")


def test_files_past_the_limit_are_refused_packed_or_not(tmp_path, monkeypatch):
    monkeypatch.setattr(locations, "MAX_FILE_BYTES", 1000)
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 1000)
    (tmp_path / "large.csv").write_text("1\n" * 1000)
    with zipfile.ZipFile(tmp_path / "packed.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("y.npy", bytes(2000))
    for name in ("large.csv", "packed.npz"):
        with pytest.raises(InputError, match="2,000 bytes; the limit is 1,000"):
            read(tmp_path / name, output="y")


def test_a_written_table_reads_back_exactly_and_holds_no_formula(tmp_path):
    columns = {"=1+1": U / 3, 'a, "b"': Y}
    (tmp_path / "out.csv").write_text(csv_text(columns))
    assert csv_text(columns).startswith("'=1+1,")
    outputs = read(tmp_path / "out.csv", output=list(columns)).records[0].outputs
    assert_array_equal(outputs.T, list(columns.values()))


def test_a_small_csv_loads_no_heavy_library(tmp_path):
    FRAME.to_csv(tmp_path / "small.csv")
    script = "import ctsid, sys; ctsid.read('small.csv', output='y'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split()
    assert "numpy" in loaded
    assert not {"pandas", "pyarrow", "scipy", "h5py"} & set(loaded)


@pytest.mark.parametrize(
    ("name", "options", "rows", "dt"),
    [
        ("robot_arm/robot_arm.dat", {"names": "u,y", "input": "u", "output": "y"}, 1024, None),
        ("winding/winding.mat", {"names": "a,b,c,d,e,f,g", "output": ["f", "g"]}, 2500, None),
        ("emps/DATA_EMPS.mat", {"time": "t", "input": "vir", "output": "qm"}, 24841, 0.001),
        ("emps/DATA_EMPS_PULSES.mat", {"time": "t", "input": "vir", "output": "qm"}, 24841, 0.001),
        ("lynx_hare/hudson-bay-lynx-hare.csv", {"time": "Year", "output": ["Lynx", "Hare"]}, 21, 1),
    ],
)
def test_public_files_load_as_they_are(shared_data, name, options, rows, dt):
    data = read(shared_data / name, **options)
    assert (data.rows, data.dt) == (rows, dt)
    assert np.isfinite(data.records[0].outputs).all()


@pytest.mark.parametrize(
    ("stem", "channels"),
    [
        ("silverbox/SNLS80mV", ["V1", "V2"]),
        ("cascaded_tanks/dataBenchmark", ["uEst", "yEst", "uVal", "yVal"]),
    ],
)
def test_public_csv_and_mat_files_agree(shared_data, stem, channels):
    text, binary = (read(shared_data / f"{stem}.{suffix}", output=channels) for suffix in ("csv", "mat"))
    np.testing.assert_allclose(text.records[0].outputs, binary.records[0].outputs, rtol=1e-4)
