"""Which of an entry's local files are links to others of them."""

import os
from collections.abc import Mapping
from functools import cache

from shardmill.sources.listing.local import LocalFile

_MOST_HOPS = 40


def links_among(files: Mapping[str, LocalFile]) -> dict[str, str]:
    """Map each link's name to the file that it leads to. A linked folder's files count too.

    Two links to one file elsewhere are left alone: DVC and the Hub's cache store equal files so.
    """
    real_folder = cache(os.path.realpath)
    folders = {file.path.rpartition("/")[0] for file in files.values()}
    are_distinct = len(set(map(real_folder, folders))) == len(folders)
    if are_distinct and not any(file.is_link for file in files.values()):
        return {}

    def located(path: str) -> str:
        folder, name = os.path.split(path)
        return os.path.join(real_folder(folder), name)

    places = {name: located(file.path) for name, file in sorted(files.items())}
    # Of several ways to one folder, the one without a link comes first.
    direct = sorted(places, key=lambda name: not places[name].endswith(f"/{name}"))
    names = {places[name]: name for name in reversed(direct)}
    links = {}
    for name, place in places.items():
        target = names[place]
        for _ in range(_MOST_HOPS):
            if not os.path.islink(place):
                break
            place = located(os.path.join(os.path.dirname(place), os.readlink(place)))
            target = names.get(place, target)
        if target != name:
            links[name] = target
    return links
