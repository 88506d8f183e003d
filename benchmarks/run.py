"""Runs the benchmarks and prints them as Markdown tables. docs/benchmarks.md gives the method."""

import argparse
import json
import os
from importlib import metadata
from pathlib import Path

import embedding
import few_labels
import graph_peers
import intervals
import labeling
import latency
import mixed
import pretrained
import propagation
import public_tables
import published
import scale
import survey
import top_k
import whole_tasks
from harness import Setup, measure

NEED_FOLDERS = (
    public_tables.public_tables,
    mixed.texts,
    mixed.mixed_commands,
    pretrained.pretrained,
    pretrained.own_photograph_features,
    embedding.embedding,
    pretrained.photograph_commands,
    labeling.suggestions,
    labeling.rounds,
    top_k.top_k,
    whole_tasks.whole_tasks,
)
SECTIONS = {
    section.__name__: section
    for section in (
        few_labels.targets,
        few_labels.tables,
        few_labels.curves,
        propagation.propagation,
        propagation.harm,
        graph_peers.graph,
        *NEED_FOLDERS,
        labeling.novelty,
        whole_tasks.labeling_tools,
        intervals.intervals,
        published.accuracy,
        published.autoencoder,
        published.autoencoder_fashion,
        published.codes,
        published.gradient,
        published.softmax,
        published.sgd,
        survey.survey,
        latency.latency,
        scale.streams,
        scale.processes,
        published.watching,
        published.readers,
        published.commands,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS)
    parser.add_argument("--match", metavar="REGEX", help="only those cases of a long table")
    parser.add_argument("--quick", action="store_true", help="the survey's smallest input alone")
    parser.add_argument("--out", type=Path, default="jstl-output", help="for JSON and plots")
    parser.add_argument("--mnist", default="mnist", metavar="FOLDER", help="instead of a download")
    parser.add_argument("--fashion-mnist", default="fashion-mnist", metavar="FOLDER")
    parser.add_argument("--tables", type=Path, metavar="FOLDER", help="see docs/accuracy.md")
    parser.add_argument("--texts", type=Path, metavar="FOLDER", help="see docs/accuracy.md")
    parser.add_argument("--photographs", type=Path, metavar="FOLDER", help="see docs/accuracy.md")
    options = parser.parse_args()
    folders = options.tables, options.texts, options.photographs
    sources = options.mnist, options.fashion_mnist
    setup = Setup(*sources, options.out, options.quick, *folders, options.match)
    setup.out.mkdir(parents=True, exist_ok=True)

    versions = {
        d.name: d.version
        for d in metadata.distributions()
        if d.name in ("jax", "torch", "scikit-learn")
    }
    machine = {"cores": os.cpu_count(), "device": measure("jstl_tasks.device"), **versions}
    print(json.dumps(machine))
    possible = [name for name in SECTIONS if all(folders) or SECTIONS[name] not in NEED_FOLDERS]
    for name in options.only or (["survey"] if options.quick else possible):
        table, rows = SECTIONS[name](setup), []
        header = next(table)
        print(f"\n## {name}\n\n| {' | '.join(header)} |\n|{' --- |' * len(header)}", flush=True)
        for cells in table:
            print(f"| {' | '.join(cells)} |", flush=True)
            rows.append(dict(zip(header, cells, strict=True)))
        (setup.out / f"{name}.json").write_text(json.dumps(machine | {"rows": rows}, indent=1))


if __name__ == "__main__":
    main()
