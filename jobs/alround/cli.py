"""The `alround` command. Each subcommand imports its workflow, so that --help starts quickly."""

import json
import shlex
import sys
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from alround.errors import InputError
from alround.workflows.process import run_as_command
from alround_specs.loading import SpecError, load_spec_file

if TYPE_CHECKING:
    from alround.workflows.context import CampaignContext, RoundContext

app = typer.Typer(
    help="Active learning for object detection in aerial and satellite imagery.",
    epilog="Exit codes: 0 done, 2 bad spec or input, 3 waiting for labels, 1 any other failure.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

SpecPath = Annotated[Path, typer.Argument(metavar="SPEC", help="An ALRound or ALCampaign file.")]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON.")]
StudioUrl = Annotated[str | None, typer.Option(help="By default the spec's, or LABEL_STUDIO_URL.")]
StudioProject = Annotated[str | None, typer.Option(metavar="TITLE", help="Label Studio's project.")]
Address = Annotated[
    str | None,
    typer.Option(envvar="RAY_ADDRESS", help="A Ray cluster to use. By default, start a local one."),
]


@app.command("run")
def run_rounds(spec: SpecPath, address: Address = None) -> None:
    """Run a round, a campaign's due rounds, or each document of a file in order."""
    with _open_resources(spec, address) as resources:
        from alround.reporting.summary import format_round_summary
        from alround.workflows.campaign import describe_campaign, iter_due_rounds
        from alround.workflows.context import CampaignContext
        from alround.workflows.round import run_round

        for resource in resources:
            for context in iter_due_rounds(resource):
                if context.spec.suspend:
                    print(f"Round {context.name} is suspended, and did not run.")
                    continue
                manifest, already_published = run_round(context)
                summary = format_round_summary(manifest, context.round_directory, already_published)
                print(summary, flush=True)
            if isinstance(resource, CampaignContext):
                print(describe_campaign(resource), flush=True)


@app.command("plan")
def plan_rounds(spec: SpecPath, as_json: JsonFlag = False, address: Address = None) -> None:
    """Show what a run would select and compute. Writes nothing, and runs no model."""
    from alround.reporting.plan import format_plan
    from alround.workflows.campaign import describe_campaign, find_next_round
    from alround.workflows.context import CampaignContext
    from alround.workflows.plan import plan_round

    with _open_resources(spec, address) as resources:
        for resource in resources:
            if context := find_next_round(resource):
                plan = plan_round(context)
                print(json.dumps(plan.model_dump()) if as_json else format_plan(plan), flush=True)
            elif isinstance(resource, CampaignContext):
                print(describe_campaign(resource), file=sys.stderr)


@app.command("init")
def init_project(
    archive: Annotated[str, typer.Argument(help="A directory, glob, raster, STAC or table.")],
    output_path: Annotated[
        Path, typer.Option("--out", metavar="FILE", help="The spec file to write.")
    ] = Path("round-1.yaml"),
    bands: Annotated[
        str, typer.Option(help="For archive.bands: the red, green and blue bands, as in 3,2,1.")
    ] = "",
    address: Address = None,
) -> None:
    """Inspect an archive, and write a first round for it. Also prints the spec."""
    from alround.executor.ray_executor import RayExecutor
    from alround.workflows.init import write_first_spec

    with RayExecutor(address) as executor:
        print(write_first_spec(archive, output_path, executor, bands), end="", flush=True)
    command = f"alround run {shlex.quote(str(output_path))}"
    print(f"Wrote {output_path}. List your classes in it, then: {command}", file=sys.stderr)


@app.command("validate")
def validate_specs(specs: Annotated[list[Path], typer.Argument(metavar="SPEC...")]) -> None:
    """Check specs, without opening anything that they name."""
    errors = []
    for spec in specs:
        try:
            names = [resource.metadata.name for resource in load_spec_file(spec).resources]
            print(f"{spec}: valid ({', '.join(names)})")
        except SpecError as error:
            errors.append(str(error))
    if errors:
        raise SpecError("\n".join(errors))


@app.command("status")
def show_status(spec: SpecPath, as_json: JsonFlag = False, address: Address = None) -> None:
    """Show the project's rounds, tile states, budget and detector. Writes nothing."""
    from alround.reporting.status import format_status
    from alround.workflows.campaign import describe_campaign, find_next_step
    from alround.workflows.context import CampaignContext
    from alround.workflows.status import load_project_status

    with _open_resources(spec, address) as (*_, resource):
        status = load_project_status(resource.list_rounds()[-1])
        fields, lines = status.model_dump(), [format_status(status)]
        if isinstance(resource, CampaignContext):
            fields["campaign"] = find_next_step(resource).status.model_dump(exclude_unset=True)
            lines.append(describe_campaign(resource))
    print(json.dumps(fields) if as_json else "\n".join(lines))


@app.command("imports")
def show_imports(spec: SpecPath, as_json: JsonFlag = False) -> None:
    """List the project's label imports, with the tiles and boxes that each changed."""
    from alround.reporting.status import format_imports
    from alround.workflows.status import list_imports

    with _open_rounds(spec, None) as rounds:
        imports = list_imports(rounds[-1])
    print(json.dumps([row.model_dump() for row in imports]) if as_json else format_imports(imports))


@app.command("push")
def push_tasks(
    spec: SpecPath,
    url: StudioUrl = None,
    project: StudioProject = None,
    upload: Annotated[
        bool, typer.Option(help="Upload tiles, or let Label Studio read them from storage.")
    ] = True,
) -> None:
    """Send the file's published rounds to Label Studio. The token is LABEL_STUDIO_API_KEY."""
    from alround.workflows.sync import push_round, with_label_studio

    with _open_rounds(spec, None) as rounds:
        settings = rounds[-1].spec.label_studio
        published = [context for context in rounds if context.project.is_published(context.name)]
        for context in published or rounds[:1]:
            print(push_round(with_label_studio(context, settings, url, project), upload=upload))


@app.command("pull")
def pull_annotations(spec: SpecPath, url: StudioUrl = None, project: StudioProject = None) -> None:
    """Import Label Studio's annotations into the project, for the next round."""
    from alround.reporting.status import format_status
    from alround.workflows.status import pull_labels
    from alround.workflows.sync import with_label_studio

    with _open_rounds(spec, None) as (*_, context):
        status = pull_labels(with_label_studio(context, context.spec.label_studio, url, project))
    print(format_status(status))


@app.command("export")
def export_boxes(
    spec: SpecPath,
    what: Annotated[Literal["proposals", "detections", "labels"], typer.Argument()],
    out: Annotated[
        str, typer.Option(metavar="PATH", help="A file. For YOLO or DOTA, a directory.")
    ],
    format: Annotated[
        Literal["coco", "yolo", "yolo-obb", "dota", "geojson", "geoparquet", "geopackage"],
        typer.Option(),
    ] = "coco",
    split: Annotated[
        Literal["train", "evaluation"] | None, typer.Option(help="Only these labels.")
    ] = None,
    min_score: Annotated[
        float | None,
        typer.Option(min=0, max=1, help="Only proposals or detections with at least this score."),
    ] = None,
    classes: Annotated[
        list[str] | None,
        typer.Option("--class", metavar="NAME", help="Only these detections. Repeat for more."),
    ] = None,
    address: Address = None,
) -> None:
    """Write boxes with tile seams merged. Uses the file's last round."""
    from alround.filesystem.location import Location
    from alround.workflows.export.datasets import collect_labels
    from alround.workflows.export.model_output import ExportFilter, export_model_output
    from alround.workflows.export.writers import LISTED_CLASS_FORMATS, WRITERS
    from alround.workflows.restart import retry_on_stale_input

    if split and what != "labels":
        raise InputError(f"--split applies to labels, and not to {what}.")
    if classes and what != "detections":
        raise InputError(f"--class applies to detections, and not to {what}.")
    if min_score is not None and what == "labels":
        raise InputError("--min-score applies to proposals and detections, and not to labels.")
    output = Location.parse(out, Path.cwd())
    with _open_rounds(spec, address) as (*_, context):
        if what == "labels":
            keeps_unlisted = format not in LISTED_CLASS_FORMATS
            dataset = retry_on_stale_input(
                partial(collect_labels, context, split, keeps_unlisted=keeps_unlisted)
            )
            notes = dataset.notes + WRITERS[format](context, dataset, output)
        else:
            export_filter = ExportFilter(min_score or 0, classes or ())
            notes = export_model_output(context, what, format, output, export_filter)
    print(*notes, f"Wrote the {what} as {format} to {output}", sep="\n")


@app.command("search")
def search_objects(
    spec: SpecPath,
    out: Annotated[
        str, typer.Option(metavar="DIR", help="The directory for the results.")
    ] = "matches",
    examples: Annotated[
        str | None, typer.Option(metavar="LABELS", help="Use these instead of spec.examples.")
    ] = None,
    classes: Annotated[
        list[str] | None,
        typer.Option("--class", metavar="NAME", help="Only this class. Repeat for more."),
    ] = None,
    top: Annotated[int, typer.Option(help="The matches of each class.")] = 100,
    per_tile: Annotated[int, typer.Option(help="The most matches of a class in one tile.")] = 5,
    address: Address = None,
) -> None:
    """Find the objects that most resemble the examples and labels. Commits no round."""
    from alround.filesystem.location import Location
    from alround.reporting.summary import format_search_summary
    from alround.stages.search.objects import SearchLimits
    from alround.workflows.search import SearchRequest, search_archive

    output_directory = Location.parse(out, Path.cwd())
    examples_location = Location.parse(examples, Path.cwd()) if examples else None
    limits = SearchLimits(top, per_tile)
    request = SearchRequest(limits, classes or (), examples_location, output_directory)
    with _open_rounds(spec, address) as (*_, context):
        matches, notes = search_archive(context, request)
    print(*format_search_summary(matches), *notes, sep="\n")
    print(f"Wrote matches.parquet and the contact sheet matches.html to {output_directory}")


@app.command("simulate")
def simulate_rounds(
    spec: SpecPath,
    truth: Annotated[str, typer.Option(metavar="LABELS", help="Ground truth, in any format.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="The directory for the curves.")],
    budgets: Annotated[str, typer.Option(help="The tiles labelled after each round.")] = "10,20,30",
    strategies: Annotated[str, typer.Option(help="Strategies and ablations.")] = "auto,random",
    seeds: Annotated[int, typer.Option(min=1, max=100)] = 5,
    classes: Annotated[
        list[str] | None,
        typer.Option("--class", metavar="NAME", help="Only this class. Repeat for more."),
    ] = None,
    examples: Annotated[
        int, typer.Option(min=0, max=100, help="Start from this many examples of each class.")
    ] = 0,
    positive_tiles: Annotated[
        int | None, typer.Option(min=1, help="Leave each class in only this many pool tiles.")
    ] = None,
    address: Address = None,
) -> None:
    """Compare strategies by labelling batches from ground truth. Does not change the project."""
    from alround.evaluation.learning_curves import compute_means
    from alround.filesystem.location import Location
    from alround.reporting.curves import format_curves, write_curve_files
    from alround.workflows.restart import retry_on_stale_input
    from alround.workflows.simulation.simulation import parse_budgets, prepare_simulation
    from alround.workflows.simulation.sparse_pool import PoolSettings

    budgets_by_variant = parse_budgets(strategies, budgets)
    truth_uri = Location.parse(truth, Path.cwd()).uri
    output_directory = Location.parse(out, Path.cwd())
    with _open_rounds(spec, address) as (*_, context):
        points, notes = retry_on_stale_input(
            lambda: prepare_simulation(context, truth_uri, classes or ()).run_variants(
                budgets_by_variant, seeds, PoolSettings(examples, positive_tiles)
            )
        )
    write_curve_files(points, notes, output_directory)
    print(format_curves(compute_means(points)), *notes, sep="\n")
    print(f"Wrote curves.csv, prelabels.csv and curves.html to {output_directory}")


@app.command("cache")
def inspect_cache(
    spec: SpecPath,
    prune: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A part to delete. Repeat for more.")
    ] = None,
    is_confirmed: Annotated[
        bool, typer.Option("--yes", help="Delete. Without it, --prune is a preview.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show what the spec's cache holds, or delete named parts of it."""
    from alround.reporting.cache import (
        format_cache_usage,
        format_prune_preview,
        format_prune_result,
    )
    from alround.workflows.cache import delete_cache_parts, find_cache_parts, list_cache_parts

    with _open_rounds(spec, None) as (*_, context):
        if prune and is_confirmed:
            print(format_prune_result(delete_cache_parts(context, prune)))
        elif prune:
            print(format_prune_preview(find_cache_parts(context, prune)))
        elif as_json:
            print(json.dumps([part.model_dump() for part in list_cache_parts(context)]))
        else:
            print(format_cache_usage(context.cache.root, list_cache_parts(context)))


def _open_resources(
    spec: Path, address: str | None
) -> AbstractContextManager[list["RoundContext | CampaignContext"]]:
    from alround.workflows.context import open_resources

    return open_resources(spec, address)


def _open_rounds(spec: Path, address: str | None) -> AbstractContextManager[list["RoundContext"]]:
    from alround.workflows.context import open_rounds

    return open_rounds(spec, address)


def main() -> None:
    run_as_command(app)
