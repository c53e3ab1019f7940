"""Files that no reader takes. Read as text, they would be blamed on their encoding."""

from pathlib import Path

from .common import refuse, suffix_of

_KINDS = {
    ".xlsx .xlsm .xlsb .xls .ods .numbers": "a spreadsheet; save the sheet as CSV in UTF-8",
    ".zip": "a zip archive; unpack it with `unzip`, and name the files in it",
    ".tar .tgz .tbz2 .txz": "a tar archive; unpack it with `tar xf`, and name the files in it",
    ".7z .rar": "an archive; unpack it, and name the files in it",
    ".xz .lzma": "compressed with xz; unpack it with `xz -d`",
    ".lz4": "compressed with LZ4; unpack it with `lz4 -d`",
    ".docx .doc .odt .rtf .pdf": "a formatted document; save its text as plain text in UTF-8",
    ".arrow .feather": "an Arrow file; name the folder that save_to_disk wrote, or save it as Parquet",
    ".pkl .pickle": "a pickle; load it in Python, and save it as JSON Lines or Parquet",
    ".sqlite .sqlite3": "a database; export the table as CSV",
}


def refuse_unreadable(path: Path) -> None:
    if str(path) == "-" and not path.exists():
        refuse(path, "standard input cannot be read more than once; save it to a file, and name that")
    for suffixes, kind in _KINDS.items():
        if suffix_of(path) in suffixes.split() and path.is_file():
            refuse(path, f"this is {kind}")
