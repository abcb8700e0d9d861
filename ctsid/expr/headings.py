"""Which equation a text of terms speaks of, as in `u; a: a*b; b': u^2`."""

import re
from collections.abc import Iterator, Sequence

from ctsid.errors import unknown_name
from ctsid.expr.vocabulary import Vocabulary


def by_equation(
    text: str, labels: Sequence[str], vocabulary: Vocabulary
) -> Iterator[tuple[Sequence[str], str]]:
    """Each part of the text, with its equations' labels: the one that heads it, or else all."""
    names = "|".join(re.escape(label) for label in sorted(labels, key=len, reverse=True))
    general, *rest = re.split(rf"(?:^|;)\s*(`?)({names})\1'*\s*:", text)
    headed = [([label], part) for label, part in zip(rest[1::3], rest[2::3], strict=True)]
    for own, part in [(labels, general), *headed]:
        stray = re.search(r"(?:^|;)([^:;`\[]+):", part)
        if stray and not any(":" in name for name in vocabulary.by_name()):
            raise unknown_name("state" if vocabulary.states else "output", stray[1].strip(), labels)
        if part.strip():
            yield own, part
