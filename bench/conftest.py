"""The options with which __main__.py gives one library's sides to one pytest process."""

from harness import library_of, load_cases


def pytest_addoption(parser):
    parser.addoption("--rows", default="", help="run the rows that match this regular expression")
    parser.addoption("--library", help="run this library's sides only")
    parser.addoption("--outcomes", help="append each side's outcome to this file, as JSON lines")


def pytest_generate_tests(metafunc):
    library = metafunc.config.getoption("library")
    metafunc.parametrize(
        ("case", "side"),
        [
            (case, side)
            for case in load_cases(metafunc.config.getoption("rows"))
            for side in case.row.sides
            if library in (None, library_of(side))
        ],
        ids=lambda value: getattr(value, "name", value),
    )
