"""`kiln generate`. test_consumer.py compiles and runs what it writes."""

import pytest

SOURCE = "// Not its comment.\n\n// Héllo,\n  // world.\nkernel do_it(y: out []i32) { y[] = 1; }\n"


@pytest.mark.parametrize(
    ("file", "namespace"),
    [("my-blur.v2", "my_blur_v2"), ("random", "random_"), ("new", "new_"), ("é", "kiln__")],
)
def test_the_namespace_comes_from_the_file_s_name(lone_kiln, file, namespace):
    (lone_kiln.folder / f"{file}.kiln").write_text(SOURCE)
    assert f"\nnamespace {namespace} {{\n" in lone_kiln("generate", f"{file}.kiln").stdout


def test_an_entry_keeps_its_comment_however_the_file_is_saved(lone_kiln):
    plain = lone_kiln("generate", lone_kiln.source(SOURCE)).stdout
    assert "\n\n// Héllo,\n// world.\n//\n// kernel do_it(y: out []i32)\n" in plain
    assert str(lone_kiln.folder) not in plain
    lone_kiln.source("\ufeff" + SOURCE.replace("\n", "\r\n"))
    assert lone_kiln("generate", lone_kiln.folder / "test.kiln").stdout == plain


def test_entries_that_would_share_a_name_are_refused(lone_kiln):
    file = lone_kiln.source("kernel do_it() {}\nkernel doIt() {}\n")
    error = lone_kiln("generate", file, status=1).stderr
    assert "test.kiln:2:" in error
    assert "do_it and doIt would both be DoIt" in error


@pytest.mark.parametrize(
    "flags", [["--namespace", "a {} int b"], ["--namespace", "a::int"], ["-o", "./test.kiln"]]
)
def test_a_wrong_call_leaves_the_module_alone(lone_kiln, flags):
    lone_kiln("generate", lone_kiln.source(SOURCE), *flags, status=2)
    assert (lone_kiln.folder / "test.kiln").read_text() == SOURCE
