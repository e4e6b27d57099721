"""Prometheus metrics. All but the refusals are counted in Redis, so any API process gives the same."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from genrecon.jobs.store import STATUS, Survey

Family = type[CounterMetricFamily] | type[GaugeMetricFamily]


def _labelled(kind: Family, name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = kind(f"genrecon_{name}", meaning, labels=[label])
    for key, value in sorted(values.items()):
        family.add_metric([key], value)
    return family


@dataclass(frozen=True)
class Snapshot:
    survey: Survey
    refusals: Mapping[str, int]

    def collect(self) -> Iterator[Metric]:
        survey, gauge, counter = self.survey, GaugeMetricFamily, CounterMetricFamily
        ended, causes = Counter[str](succeeded=0, failed=0, canceled=0), Counter[str]()
        for name, count in survey.stats.items():
            if name.startswith("ended:"):
                _, status, code = name.split(":", 2)
                ended[STATUS[status]] += count
                causes.update({code: count} if code else {})
        states = Counter(worker.state for worker in survey.workers.values())
        yield _labelled(gauge, "queue_depth", "Jobs that wait for a worker.", "queue", survey.queues)
        yield gauge("genrecon_jobs_running", "Jobs that workers hold.", survey.running)
        yield _labelled(counter, "jobs", "Jobs that have ended.", "status", ended)
        yield _labelled(counter, "failures", "Jobs that have failed.", "cause", causes)
        yield counter("genrecon_requeued", "Jobs handed back or lost.", survey.stats.get("requeued", 0))
        yield _labelled(counter, "refusals", "Requests that this process refused.", "cause", self.refusals)
        yield self._histogram("wait", "From acceptance to the start, of jobs that succeeded.")
        yield self._histogram("run", "From the start to the end, of jobs that succeeded.")
        yield _labelled(gauge, "workers", "Live workers.", "state", states)
        for kind, name, meaning, field in (
            (gauge, "batch_fill", "The share of the batch's rows in use.", "fill"),
            (gauge, "chain_steps_per_second", "Over the last second.", "rate"),
            (counter, "chain_steps", "Steps taken, summed over chains.", "chain_steps"),
        ):
            values = {worker: getattr(record, field) for worker, record in survey.workers.items()}
            yield _labelled(kind, name, meaning, "worker", values)

    def _histogram(self, name: str, meaning: str) -> Metric:
        bounds = [*(f"{bound:g}" for bound in self.survey.buckets), "+Inf"]
        counts = accumulate(self.survey.stats.get(f"{name}:{bound}", 0) for bound in bounds)
        total = self.survey.stats.get(f"{name}:sum", 0) / 1000
        buckets = list(zip(bounds, counts, strict=True))
        return HistogramMetricFamily(f"genrecon_job_{name}_seconds", meaning, buckets, total)
