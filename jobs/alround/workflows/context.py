"""A round's or a campaign's name and spec, bound to storage and an executor."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from alround.compute.models import ModelResolver, PinningModelResolver, TileModels
from alround.compute.runner import Runner
from alround.core.progress import Progress
from alround.detectors.registry import DetectorRegistry, create_registry
from alround.errors import InputError, SpecFieldError
from alround.executor.interface import Executor
from alround.executor.ray_executor import RayExecutor
from alround.filesystem.location import Location
from alround.raster.reader_process import stop_readers
from alround.reporting.progress import ConsoleProgress
from alround.store.cache import Cache
from alround.store.project import Project
from alround_specs.campaign import ALCampaign
from alround_specs.campaign_decision import Campaign, RoundFields
from alround_specs.loading import SpecError, load_spec_file
from alround_specs.round import ALRound, Spec


@dataclass(frozen=True)
class RoundContext:
    name: str
    spec: Spec
    base_directory: Path  # of the spec's relative paths
    executor: Executor
    progress: Progress = field(default_factory=ConsoleProgress)

    @property
    def project(self) -> Project:
        return Project(self.resolve_uri(self.spec.project))

    @property
    def round_directory(self) -> Location:
        return self.project.rounds / self.name

    @property
    def work_directory(self) -> Location:
        return self.project.work / self.name

    @property
    def cache(self) -> Cache:
        root = self.resolve_uri(self.spec.cache) if self.spec.cache else self.project.root / "cache"
        return Cache(root, self.resolve_uri(self.spec.archive.uri))

    @property
    def runner(self) -> Runner:
        return Runner(self.executor, self.progress)

    @property
    def pinning_resolver(self) -> ModelResolver:
        return PinningModelResolver(self.project, self.base_directory)

    @property
    def detectors(self) -> DetectorRegistry:
        resolver = self.pinning_resolver
        return create_registry(self.spec, self.project, self.cache, resolver, self.runner)

    def list_rounds(self) -> list["RoundContext"]:
        return [self]

    def resolve_uri(self, uri: str) -> Location:
        return Location.parse(uri, self.base_directory)

    def resolve_models(self) -> TileModels:
        """Return the revisions that a run would use. Writes nothing."""
        resolver = ModelResolver(self.project, self.base_directory)
        return resolver.resolve_tile_models(self.spec.sa_source, self.spec.embedding)

    def pin_models(self) -> TileModels:
        """Return the revisions to use, and pin those that are new to the project."""
        return self.pinning_resolver.resolve_tile_models(self.spec.sa_source, self.spec.embedding)


@dataclass(frozen=True)
class CampaignContext:
    campaign: Campaign
    base_directory: Path
    executor: Executor

    @property
    def project(self) -> Project:
        uri = self.campaign.spec.template.spec.project
        return Project(Location.parse(uri, self.base_directory))

    def create_round(self, name: str, fields: RoundFields) -> RoundContext:
        return RoundContext(name, Spec.model_validate(fields), self.base_directory, self.executor)

    def list_rounds(self) -> list[RoundContext]:
        """Return the committed rounds, or else the first, each with the current template."""
        log_names = (entry.round for entry in self.project.read_log())
        names = list(filter(self.campaign.is_round_name, log_names)) or [f"{self.campaign.name}-1"]
        return [
            self.create_round(name, self.campaign.build_round_fields(after))
            for name, after in zip(names, [None, *names], strict=False)
        ]


@contextmanager
def open_resources(
    spec_path: Path, address: str | None
) -> Iterator[list[RoundContext | CampaignContext]]:
    """Yield the file's resources, which share one Ray. A `SpecFieldError` gets the file's path."""
    try:
        spec_file = load_spec_file(spec_path)
        with RayExecutor(address) as executor:
            executor.callback(stop_readers)  # a later call may have other storage settings
            yield [
                _create_context(resource, spec_file.directory, executor)
                for resource in spec_file.resources
            ]
    except SpecError as error:
        raise InputError(str(error)) from None
    except SpecFieldError as error:
        raise InputError(f"{spec_path}: {error}") from None


@contextmanager
def open_rounds(spec_path: Path, address: str | None) -> Iterator[list[RoundContext]]:
    """As `open_resources`, with each campaign replaced by its `list_rounds`."""
    with open_resources(spec_path, address) as contexts:
        yield [round for context in contexts for round in context.list_rounds()]


def _create_context(
    resource: ALRound | ALCampaign, base_directory: Path, executor: Executor
) -> RoundContext | CampaignContext:
    name = resource.metadata.name
    if isinstance(resource, ALCampaign):
        return CampaignContext(Campaign(name, resource.spec), base_directory, executor)
    return RoundContext(name, resource.spec, base_directory, executor)
