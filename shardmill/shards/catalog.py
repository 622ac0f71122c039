"""data/shards: the finished generations linked into place, with the catalog that names them."""

from collections.abc import Sequence

from shardmill.base.disk import link_or_copy, replacing, sweep
from shardmill.base.remarks import Remarks, warning_lines
from shardmill.base.sizes import format_size
from shardmill.columns.schema import Schema
from shardmill.project import CATALOG, SHARDS
from shardmill.shards.built import files_of, placed, write_file
from shardmill.shards.generation import Build, GenerationBuild, libraries
from shardmill.stored.manifest import File, Generation, Manifest, Split

_CLASSES_SHOWN = 10


def write_catalog(
    build: Build,
    parts: Sequence[GenerationBuild],
    schema: Schema,
    overlap: dict[str, dict[str, int]],
    remarks: Remarks,
) -> Manifest:
    splits: dict[str, list[Generation]] = {split: [] for split in sorted(build.params.sources)}
    columns = dict(schema.columns)
    sweep((build.project / SHARDS).parent)
    with replacing(build.project / SHARDS) as folder:
        folder.mkdir()
        for part in parts:
            assert part.finished
            home, built = part.finished
            for split, generation in built.generations.items():
                moved = placed(generation, split, part.inputs.number)
                splits.setdefault(split, []).append(moved)
                for old, new in zip(files_of(generation), files_of(moved), strict=True):
                    link_or_copy(home / old.path, folder / new.path.removeprefix(f"{SHARDS}/"))
        for name, recipe in build.recipes.items():
            tokenizer: File | str | None = recipe.params.tokenizer
            if recipe.tokenizer:
                place = f"tokenizer-{list(columns).index(name)}.json"
                file = write_file(folder, place, recipe.tokenizer.encode())
                tokenizer = file.model_copy(update={"path": f"{SHARDS}/{place}"})
            learned = {"tokenizer": tokenizer, "max_length": recipe.max_length}
            columns[name] = columns[name].model_copy(update=learned)
        catalog = Manifest(
            libraries=libraries(),
            columns=columns,
            classes=schema.classes,
            splits={name: Split(generations=tuple(found)) for name, found in splits.items()},
            overlap=overlap,
            warnings=tuple(remarks.messages()),
        )
        write_file(folder, CATALOG.removeprefix(f"{SHARDS}/"), catalog.to_bytes())
    return catalog


def summarise(catalog: Manifest, written: Sequence[GenerationBuild]) -> str:
    lines = []
    for name, split in catalog.splits.items():
        size = format_size(sum(shard.size for shard in split.shards))
        lines.append(f"{name}: {split.rows:,} rows in {len(split.shards)} shard(s), {size}")
        generations = split.generations
        new = [str(part.inputs.number) for part in written if name in part.splits]
        if len(generations) > len(new):
            wrote = f"wrote generation {', '.join(new)} whole, " if new else ""
            lines[-1] += f"; {wrote}kept {len(generations) - len(new)} unchanged"
        if count := sum(g.duplicates for g in generations):
            lines.append(f"  {count:,} duplicates left out")
        if count := sum(g.quarantined for g in generations):
            lines.append(f"  {count:,} bad records, listed in {SHARDS}/{name}/*/quarantine.jsonl")
        for column in catalog.columns:
            if count := sum(g.cut_rows.get(column, 0) for g in generations):
                lost = sum(g.cut_tokens.get(column, 0) for g in generations)
                fate = f"truncated, losing {lost:,} tokens" if lost else "split into segments"
                lines.append(f"  {count:,} long rows of {column!r} {fate}")
        for what in dict.fromkeys(what for g in generations for what in g.counts):
            lines.append(f"  {sum(g.counts.get(what, 0) for g in generations):,} {what}")
        for other, count in catalog.overlap.get(name, {}).items():
            lines.append(f"  {count:,} rows are also in {other}")
    described = (f"{name} ({column.describe()})" for name, column in catalog.columns.items())
    lines.append(f"columns: {', '.join(described)}")
    for name, classes in catalog.classes.items():
        shown = ", ".join(map(repr, classes[:_CLASSES_SHOWN]))
        more = ", ..." if len(classes) > _CLASSES_SHOWN else ""
        lines.append(f"{len(classes):,} classes in {name}: {shown}{more}")
    return "\n".join([*lines, *warning_lines(catalog.warnings)])
