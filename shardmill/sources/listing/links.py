"""Which of an entry's local files are links to others of them."""

import os
from collections.abc import Mapping
from functools import cache

_MOST_HOPS = 40


def links_among(paths: Mapping[str, str]) -> dict[str, str]:
    """Map each link's name to the file that it leads to. A linked folder's files count too.

    Two links to one file elsewhere are left alone: DVC and the Hub's cache store equal files so.
    """
    real_folder = cache(os.path.realpath)

    def located(path: str) -> str:
        folder, name = os.path.split(path)
        return os.path.join(real_folder(folder), name)

    places = {name: located(path) for name, path in sorted(paths.items())}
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
