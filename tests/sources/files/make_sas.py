"""Writes sas.zip with ReadStat's C writer, which pyreadstat holds but hides."""

import ctypes as c
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from pyreadstat import _readstat_writer

lib, POINTER = c.CDLL(_readstat_writer.__file__), c.c_void_p
STRING, DOUBLE = 0, 5
LABELS = {
    "LEVEL": {1: "low", 2: "medium", 3: "high"},
    "AGE": {99: "refused"},
    "$SEX": {"m": "male", "f": "female"},
}
COLUMNS = {
    "y": (None, [1, 3, 2, 5, 4, 7, 9, 8]),
    "g": ("LEVEL", [1, 1, 2, 2, 2, 3, 3, 3]),
    "age": ("AGE", [20, 30, 99, 40, 50, 60, 70, 80]),
    "sex": ("$SEX", ["m", "f", "", "m", "f", "m", "f", "m"]),
}


def call(name, *arguments):
    function = getattr(lib, f"readstat_{name}")
    function.restype = POINTER
    kinds = {str: str.encode, float: c.c_double}
    return POINTER(function(*(kinds.get(type(each), lambda x: x)(each) for each in arguments)))


def write(archive, suffix, fill):
    with archive.open(f"survey.{suffix}", "w") as file:
        sink = c.CFUNCTYPE(c.c_ssize_t, POINTER, c.c_size_t, POINTER)(
            lambda data, size, _: file.write(c.string_at(data, size))
        )
        call("set_data_writer", writer := call("writer_init"), sink)
        fill(writer)
        call("end_writing", writer)


def catalog(writer):
    for name, labels in LABELS.items():
        is_text = name.startswith("$")
        own = call("add_label_set", writer, STRING if is_text else DOUBLE, name)
        for code, label in labels.items():
            if is_text:
                call("label_string_value", own, code, label)
            else:
                call("label_double_value", own, float(code), label)
    call("begin_writing_sas7bcat", writer, None)


def data(writer):
    variables = {}
    for name, (display, _) in COLUMNS.items():
        kind = STRING if name == "sex" else DOUBLE
        variables[name] = call("add_variable", writer, name, kind, c.c_size_t(8))
        if display:
            call("variable_set_format", variables[name], display)
    call("begin_writing_sas7bdat", writer, None, c.c_long(8))
    for row in range(8):
        call("begin_row", writer)
        for name, (_, values) in COLUMNS.items():
            if name == "sex":
                call("insert_string_value", writer, variables[name], values[row])
            else:
                call("insert_double_value", writer, variables[name], float(values[row]))
        call("end_row", writer)


with ZipFile(Path(__file__).with_name("sas.zip"), "w", ZIP_DEFLATED) as archive:
    write(archive, "sas7bcat", catalog)
    write(archive, "sas7bdat", data)
