"""What a reader must know before believing a score."""

from collections import defaultdict
from collections.abc import Sequence

from dynuq.evaluation.one_step.left_out import LeftOut
from dynuq.evaluation.one_step.scores import describe_overlap
from dynuq.evaluation.summary import Summary
from dynuq.report.words.names import labels
from dynuq.report.words.phrases import first_few


def cautions(summaries: Sequence[Summary]) -> list[str]:
    """What makes these scores other than those of a finished model on fresh, sound rows."""
    sentences, concerned = list[str](), defaultdict(list)
    for summary, label in labels(summaries).items():
        for run in summary.runs:
            sentences += run.cautions
            if overlap := run.evaluation.overlap:
                concerned[describe_overlap(overlap)].append(label)
            sentences += _left_out(run.evaluation.left_out)
    for seen, names in concerned.items():
        sentences.append(f"For {', '.join(dict.fromkeys(names))}, {seen}, which flatters the scores.")
    return list(dict.fromkeys(sentences))


def _left_out(left_out: LeftOut) -> list[str]:
    kinds = {"with bad readings": left_out.bad_readings, "of weight 0": left_out.weightless}
    which = [f"Rows {kind}: {first_few([*map(str, rows)], 10)}." for kind, rows in kinds.items() if rows]
    count = "1 row is" if left_out.rows == 1 else f"{left_out.rows:,} rows are"
    return [" ".join([f"{count} left out of the scores and the baselines.", *which])] if which else []
