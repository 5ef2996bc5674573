"""What the daemons share: the user's flags and files, over Saltern's own."""

from collections.abc import Mapping

from saltern.common import flags, paths
from saltern.common.flags import Flags, Section
from saltern.common.pki import Identity
from saltern.components import cis, downloads, render
from saltern.components.spec import File, RenderContext, Spec, secret_file


def kubernetes(
    context: RenderContext,
    component: str,
    section: Section,
    own_flags: Flags,
    files: Mapping[str, File],
    identities: Mapping[str, Identity],
) -> Spec:
    """Any of Kubernetes' own programs, run by systemd."""
    download = downloads.kubernetes(context, name := program(component))
    given = all_flags(component, section, own_flags)
    unit = render.unit(name, download.path, given, mode=cis.file_mode(context.settings))
    return Spec(
        files={**files, **user_files(component, section), **unit},
        identities=identities,
        version=context.settings["kubernetes"]["version"],
        downloads=(download,),
        shown=render.shown_flags(given) | cis.shown(context.settings),
    )


def program(component: str) -> str:
    name = component.replace("_", "-")
    return name if name.startswith("kube") else f"kube-{name}"


def all_flags(component: str, section: Section, own: Flags) -> Flags:
    """A value that is the name of one of the daemon's `files` becomes its path."""

    def resolved(value: str) -> str:
        return paths.user_file(component, value) if value in section["files"] else value

    extra = section["extra_args"]
    given = {name: [*map(resolved, flags.each(extra, name))] or None for name in extra}
    return flags.merged(own, given)


def user_files(component: str, section: Section) -> dict[str, File]:
    """The daemon's `files` from the pillar. All are treated as secret."""
    return {
        paths.user_file(component, name): secret_file(text)
        for name, text in section["files"].items()
    }


def service_account_keys(context: RenderContext) -> File:
    """Kubernetes signs with a file's first key, and verifies with each."""
    return secret_file("".join(context.keyring.service_account_keys))


def with_file(section: Section, name: str, document: object) -> Section:
    return {**section, "files": {**section["files"], name: render.document(document)}}
