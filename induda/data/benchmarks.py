"""The three benchmarks of the paper: their domains, sizes and archives."""

from typing import NamedTuple


class Archive(NamedTuple):
    name: str
    urls: tuple[str, ...]  # tried in turn
    md5: str | None


class Domain(NamedTuple):
    title: str  # as in a task's name, "Art>Clipart"
    images: int
    archive: Archive


class Benchmark(NamedTuple):
    page: str
    classes: int
    domains: dict[str, Domain]
    hub_copy: str | None = None  # a Hugging Face data set of all domains, as Parquet


_DRIVE = "https://drive.google.com/uc?id="
# Older files need their resource key, which gdown drops from an address on the host above
_KEYED = "https://drive.usercontent.google.com/download?export=download&confirm=t&id="
_OFFICE_31 = Archive(
    "domain_adaptation_images.tar.gz",
    (
        f"{_KEYED}0B4IapRTv9pJ1WGZVd1VDMmhwdlE&resourcekey=0-gNMHVtZfRAyO_t2_WrOunA",
        f"{_DRIVE}0B4IapRTv9pJ1WGZVd1VDMmhwdlE",
    ),
    "1b536d114869a5a8aa4580b89e9758fb",
)
_OFFICE_HOME = Archive(
    "OfficeHomeDataset_10072016.zip",
    (
        f"{_DRIVE}1uY0pj7oFsjMxRwaD3Sxy0jgel0fsYXLC",
        f"{_KEYED}0B81rNlvomiwed0V1YUxQdC1uOTg&resourcekey=0-2SNWq0CDAuWOBRRBL7ZZsw",
    ),
    "b1c14819770c4448fd5b6d931031c91c",
)


def _visda(name: str, drive_id: str) -> Archive:
    return Archive(name, (f"http://csr.bu.edu/ftp/visda17/clf/{name}", _DRIVE + drive_id), None)


_VISDA_TRAIN = _visda("train.tar", "0BwcIeDbwQ0XmdENwQ3R4TUVTMHc")
_VISDA_VALIDATION = _visda("validation.tar", "0BwcIeDbwQ0XmUEVJRjl4Tkd4bTA")

BENCHMARKS = {
    "office-31": Benchmark(
        "https://faculty.cc.gatech.edu/~judy/domainadapt",
        31,
        {
            "amazon": Domain("amazon", 2817, _OFFICE_31),
            "dslr": Domain("dslr", 498, _OFFICE_31),
            "webcam": Domain("webcam", 795, _OFFICE_31),
        },
    ),
    "office-home": Benchmark(
        "https://www.hemanthdv.org/officeHomeDataset.html",
        65,
        {
            "art": Domain("Art", 2427, _OFFICE_HOME),
            "clipart": Domain("Clipart", 4365, _OFFICE_HOME),
            "product": Domain("Product", 4439, _OFFICE_HOME),
            "real-world": Domain("Real World", 4357, _OFFICE_HOME),
        },
        "flwrlabs/office-home",
    ),
    "visda-2017": Benchmark(
        "https://github.com/VisionLearningGroup/taskcv-2017-public",
        12,
        {
            "train": Domain("train", 152_397, _VISDA_TRAIN),
            "validation": Domain("validation", 55_388, _VISDA_VALIDATION),
        },
    ),
}
