"""The lab's container images, built from packages under the names that Saltern's manifests use."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from saltern import config
from saltern_lab.artifacts import cached, entry_name
from saltern_lab.images import layers, oci

HERE = Path(__file__).parent
PAUSE = "trap 'exit 0' TERM INT; sleep 2147483647 & wait"
STAND_IN = (layers.busybox, layers.runtime, layers.stand_ins)


@dataclass(frozen=True)
class Image:
    setting: tuple[str, str]
    recipes: tuple[layers.Recipe, ...]
    runs: Mapping[str, object]


IMAGES = {
    "pause": Image(
        ("kubernetes", "pause_image"),
        (layers.busybox,),
        {"Entrypoint": ["/bin/sh", "-c", PAUSE], "User": "65535:65535"},
    ),
    "check": Image(("check", "image"), (layers.busybox,), {"Cmd": ["sh"]}),
    "coredns": Image(
        ("coredns", "image"), (layers.coredns,), {"Entrypoint": ["/coredns"], "User": "65532:65532"}
    ),
    "flannel-cni": Image(("flannel", "cni_image"), (layers.busybox, layers.flannel_plugin), {}),
    "flannel": Image(("flannel", "image"), STAND_IN, {"Entrypoint": ["/opt/bin/flanneld"]}),
    "dex": Image(("dex", "image"), STAND_IN, {"User": "1001:1001"}),
}


def archives() -> list[Path]:
    """An archive of each image, for `ctr -n k8s.io images import`."""
    return [archive(label) for label in IMAGES]


def archive(label: str) -> Path:
    image = IMAGES[label]
    section, key = image.setting
    parts = [_layer(recipe) for recipe in image.recipes]
    return _archive(label, config.defaults()[section][key], parts, image.runs)


def of_program(program: Path, name: str) -> Path:
    """An archive of an image that has this program on its path, as kubeadm's Pods need."""

    def build(directory: Path) -> None:
        (directory / "layer.tar").write_bytes(oci.tar(layers.with_program(program)))

    own = cached(entry_name(f"layer-{program.name}", name), build) / "layer.tar"
    return _archive(program.name, name, [_layer(layers.busybox), _layer(layers.runtime), own], {})


def _archive(label: str, name: str, parts: list[Path], runs: Mapping[str, object]) -> Path:
    def build(directory: Path) -> None:
        contents = [part.read_bytes() for part in parts]
        oci.write_archive(directory / f"{label}.tar", name, contents, runs)

    entry = entry_name(f"image-{label}", name, runs, [part.parent.name for part in parts])
    return cached(entry, build) / f"{label}.tar"


def _layer(recipe: layers.Recipe) -> Path:
    sources = [HERE / "layers.py", HERE / "oci.py"]
    if recipe is layers.flannel_plugin:
        sources.append(layers.FLANNEL_PLUGIN)
    if recipe is layers.stand_ins:
        sources += sorted(HERE.glob("standins/**/*.py"))

    def build(directory: Path) -> None:
        (directory / "layer.tar").write_bytes(oci.tar(recipe()))

    entry = entry_name(f"layer-{recipe.__name__}", *(path.read_bytes() for path in sources))
    return cached(entry, build) / "layer.tar"
